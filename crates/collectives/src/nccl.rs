//! NCCL or RCCL, loaded at run time. They share these functions, and the numbers of their types.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use gpurig_host::Context;
use membw::Backend;
use membw::raw::{Buffer, Gpus};
use toolchain_probe::Loadable;

use crate::protocol::{FROM_NCCL, NO_LIBRARY, Place, Work};
use crate::{Collective, Environment, Error, ErrorKind, Result};

type Pointer = *mut c_void;
type Reduce = unsafe extern "C" fn(Pointer, Pointer, usize, c_int, c_int, Pointer, Pointer) -> c_int;
type Exchange = unsafe extern "C" fn(Pointer, usize, c_int, c_int, Pointer, Pointer) -> c_int;

#[repr(C)]
struct Id([u8; 128]);

/// It is never unloaded, because its threads would run on in code that is gone.
pub(crate) struct Nccl {
    /// Its name, version and path.
    pub(crate) about: String,
    name: &'static str,
    unique_id: unsafe extern "C" fn(*mut Id) -> c_int,
    init_rank: unsafe extern "C" fn(*mut Pointer, c_int, Id, c_int) -> c_int,
    destroy: unsafe extern "C" fn(Pointer) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    all_reduce: Reduce,
    reduce_scatter: Reduce,
    /// It takes the root where those take the operation.
    broadcast: Reduce,
    all_gather: unsafe extern "C" fn(Pointer, Pointer, usize, c_int, Pointer, Pointer) -> c_int,
    send: Exchange,
    receive: Exchange,
    group_start: unsafe extern "C" fn() -> c_int,
    group_end: unsafe extern "C" fn() -> c_int,
}

/// The environment in which HIP is found beside RCCL. torch brings both, and its RCCL works with no other HIP.
pub fn with_runtime(context: &Context) -> Result<Environment> {
    let mut env = context.env.clone();
    if Path::new("/dev/kfd").exists()
        && let Some(folder) = Loadable::RCCL.find(None, context)?.as_deref().and_then(Path::parent)
    {
        env.prepend("LD_LIBRARY_PATH", folder);
    }
    Ok(env)
}

impl Nccl {
    pub(crate) fn load(gpus: &Gpus, context: &Context) -> Result<Self> {
        let (kind, fix) = match gpus.backend {
            Backend::Hip => {
                (Loadable::RCCL, "install it, activate an environment with torch, or set RCCL_ROOT")
            }
            _ => (Loadable::NCCL, "install it, activate an environment with torch, or set NCCL_ROOT"),
        };
        let absent = || Error::toolchain(format!("there is no {}", kind.name), fix);
        let found =
            kind.find(gpus.runtime_folder().as_deref(), context).and_then(|path| path.ok_or_else(absent));
        let opened = found.and_then(|path| {
            Self::open(kind.name, &path).map_err(|cause| {
                let detail = std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string);
                Error::toolchain(format!("{} does not load: {detail}", kind.name), fix)
            })
        });
        opened.map_err(|error| error.with_code(NO_LIBRARY))
    }

    fn open(name: &'static str, path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: a library of this name is NCCL or RCCL, and each type is that of its function in nccl.h.
        unsafe {
            let (library, mut number) = (&*Box::leak(Box::new(libloading::Library::new(path)?)), 0);
            library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("ncclGetVersion")?(&mut number);
            // Up to 2.8, the number had a digit less.
            let major = if number < 10_000 { 1000 } else { 10_000 };
            Ok(Self {
                about: format!(
                    "{name} {}.{}.{} at {}",
                    number / major,
                    number % major / 100,
                    number % 100,
                    path.display()
                ),
                name,
                unique_id: *library.get("ncclGetUniqueId")?,
                init_rank: *library.get("ncclCommInitRank")?,
                destroy: *library.get("ncclCommDestroy")?,
                error_string: *library.get("ncclGetErrorString")?,
                all_reduce: *library.get("ncclAllReduce")?,
                reduce_scatter: *library.get("ncclReduceScatter")?,
                broadcast: *library.get("ncclBroadcast")?,
                all_gather: *library.get("ncclAllGather")?,
                send: *library.get("ncclSend")?,
                receive: *library.get("ncclRecv")?,
                group_start: *library.get("ncclGroupStart")?,
                group_end: *library.get("ncclGroupEnd")?,
            })
        }
    }

    /// It holds an address and a secret, by which the ranks meet.
    pub(crate) fn new_id(&self) -> Result<Vec<u8>> {
        let mut id = Id([0; 128]);
        // SAFETY: the pointer is to a local.
        self.check("make an id", unsafe { (self.unique_id)(&mut id) }).map(|()| id.0.into())
    }

    /// Waits for all ranks. Their work then runs on the default stream of the thread's GPU.
    pub(crate) fn join(&self, place: Place, id: &[u8]) -> Result<Group<'_>> {
        let id = Id(id.try_into().map_err(|_| Error::new(ErrorKind::Program, "the ranks' id is broken"))?);
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        let status = unsafe { (self.init_rank)(&mut handle, place.ranks as c_int, id, place.rank as c_int) };
        self.check("join the ranks", status).map(|()| Group { nccl: self, handle, place })
    }

    fn check(&self, action: impl std::fmt::Display, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it takes any code, and returns a static string.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        let message = format!("{} cannot {action}: {cause}", self.name);
        Err(Error::new(ErrorKind::Program, message).with_code(FROM_NCCL).with_fix("read its warnings"))
    }
}

/// A communicator.
pub(crate) struct Group<'a> {
    nccl: &'a Nccl,
    handle: Pointer,
    place: Place,
}

impl Group<'_> {
    /// Enqueues `collective`. The buffers have exactly the sizes that it reads and writes.
    pub(crate) fn run(
        &self,
        collective: Collective,
        work: &Work,
        input: Buffer,
        output: Buffer,
    ) -> Result<()> {
        let (&Self { nccl, handle, place: Place { rank, ranks, .. } }, element) = (self, work.data_type.0);
        let (kind, operation, stream) = (element as c_int, work.operation.0 as c_int, null_mut());
        let (from, to, bytes) = (input.pointer(), output.pointer(), input.bytes.min(output.bytes));
        let count = |bytes: u64| (bytes / element.bytes()) as usize;
        let check = |status| nccl.check(format_args!("run {collective}"), status);
        let exchange = |from: Buffer, receiver: u32, to: Buffer, sender: u32| {
            // SAFETY: each count is that of its buffer.
            unsafe {
                check((nccl.send)(
                    from.pointer(),
                    count(from.bytes),
                    kind,
                    receiver as c_int,
                    handle,
                    stream,
                ))?;
                check((nccl.receive)(to.pointer(), count(to.bytes), kind, sender as c_int, handle, stream))
            }
        };
        let whole = bytes * u64::from(ranks);
        // SAFETY: the count is that of the smaller buffer, and the larger one is seen to hold that of all ranks.
        check(unsafe {
            match collective {
                Collective::AllReduce => {
                    (nccl.all_reduce)(from, to, count(bytes), kind, operation, handle, stream)
                }
                Collective::Broadcast => {
                    (nccl.broadcast)(from, to, count(bytes), kind, work.root as c_int, handle, stream)
                }
                Collective::AllGather => (nccl.all_gather)(
                    from,
                    output.part(0, whole).pointer(),
                    count(bytes),
                    kind,
                    handle,
                    stream,
                ),
                Collective::ReduceScatter => (nccl.reduce_scatter)(
                    input.part(0, whole).pointer(),
                    to,
                    count(bytes),
                    kind,
                    operation,
                    handle,
                    stream,
                ),
                Collective::Alltoall => {
                    let each = bytes / u64::from(ranks);
                    let part = |buffer: Buffer, peer: u32| buffer.part(u64::from(peer) * each, each);
                    check((nccl.group_start)())?;
                    (0..ranks)
                        .try_for_each(|peer| exchange(part(input, peer), peer, part(output, peer), peer))?;
                    (nccl.group_end)()
                }
                Collective::Sendrecv => {
                    check((nccl.group_start)())?;
                    exchange(input, (rank + 1) % ranks, output, (rank + ranks - 1) % ranks)?;
                    (nccl.group_end)()
                }
            }
        })
    }

    /// This is no `Drop`, since after a failure it may wait for ever.
    pub(crate) fn leave(self) {
        // SAFETY: the handle is ours, and is given back once.
        unsafe { (self.nccl.destroy)(self.handle) };
    }
}
