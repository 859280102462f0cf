//! Matrix products at full power, with every result checked.
//!
//! One product of whole numbers is exact, and the host checks it. Those that follow are of fractions, which draw
//! more power, and each must have the same bits as the first of them.

use std::time::{Duration, Instant};

use gpurig_host::Context;
use membw::raw::{Buffer, Element, Gpu, Gpus, Pattern};

use super::blas::Blas;
use super::monitor::Watcher;
use crate::evidence::{Ending, Speed};
use crate::{Error, ErrorKind, Result, codes};

/// Up to this side, a product of [`Pattern::signs`] stays far under 256, and so is exact in bfloat16.
const LARGEST_SIDE: u64 = 8192;
const BATCH: usize = 4;
const TIME_IN_FLOATS: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

struct Bench<'a> {
    gpu: Gpu,
    blas: Blas,
    side: u64,
    /// Two factors, the first product, and a batch of others.
    matrices: Vec<Buffer>,
    beat: &'a dyn Fn(),
}

pub(super) fn sustain(
    mut gpu: Gpu,
    gpus: &Gpus,
    (time, with_floats): (Duration, bool),
    watcher: &mut Watcher,
    beat: &dyn Fn(),
    context: &Context,
) -> Result<Ending> {
    let blas = match Blas::open(&gpu, gpus, context) {
        Ok(Some(blas)) => blas,
        Ok(None) => return Ok(Ending::Needless("there is no cuBLAS or hipBLAS for this driver".into())),
        Err(why) => return Ok(Ending::Missed(why)),
    };
    let (count, free) = (3 + BATCH as u64, gpu.info.free_mem_bytes_at_start.0);
    let sides = std::iter::successors(Some(LARGEST_SIDE), |side| Some(side / 2));
    let side = sides.take(7).find(|side| side * side * 4 * count < free / 2).unwrap_or(64);
    let matrices = (0..count).map(|_| gpu.allocate(side * side * 4)).collect::<Result<_>>()?;
    let lacks_bfloat = gpu
        .info
        .arch
        .strip_prefix("sm_")
        .and_then(|number| number.parse().ok())
        .is_some_and(|number: u32| number < 80);
    let short = (codes::GEMM_16, if lacks_bfloat { Element::Half } else { Element::Bfloat16 }, time);
    let (mut bench, mut speeds) = (Bench { gpu, blas, side, matrices, beat }, Vec::new());
    for (name, element, time) in
        with_floats.then_some((codes::GEMM_32, Element::Float, TIME_IN_FLOATS)).into_iter().chain([short])
    {
        bench.prove(element)?;
        let tflops = watcher.during(true, || bench.repeat(element, time))?;
        speeds.push(Speed { gpus: vec![bench.gpu.info.index], ..Speed::new(name, tflops, side) });
    }
    let time = gpurig_host::text::clock(time.as_secs_f64());
    Ok(Ending::Proved(format!("every product was right, for {time}"), speeds))
}

fn wrong(message: String) -> Error {
    Error::new(ErrorKind::Verification, message)
}

impl Bench<'_> {
    fn matrix(&self, which: usize, element: Element) -> Buffer {
        self.matrices[which].part(0, self.side * self.side * element.bytes())
    }

    /// Makes the first product of two such factors.
    fn begin(&mut self, element: Element, pattern: fn(Element, u64) -> Pattern) -> Result<[Buffer; 3]> {
        let [left, right, product] = [0, 1, 2].map(|which| self.matrix(which, element));
        for (factor, seed) in [(left, 1), (right, 2)] {
            self.gpu.lay(factor, pattern(element, seed))?;
            self.gpu.check(factor, pattern(element, seed))?;
        }
        self.gpu.lay(product, Pattern::bits(element, 3))?;
        self.blas.multiply(element, self.side, [left, right], product)?;
        match self.gpu.take_wrong()? {
            0 => Ok([left, right, product]),
            count => Err(wrong(format!("{count} elements of the factors read back wrong"))),
        }
    }

    /// The product times a vector must be the left factor times the right one's times that vector.
    fn prove(&mut self, element: Element) -> Result<()> {
        let [left, right, product] = self.begin(element, Pattern::signs)?;
        let mut bytes = vec![0; product.bytes as usize];
        let mut times = |matrix, vector: &[u32]| {
            self.gpu.download(matrix, &mut bytes).map(|()| times(&bytes, element, vector))
        };
        // Odd weights cancel no single error.
        let weights: Vec<_> = (1..=self.side as u32)
            .map(|place| place.wrapping_mul(0x9e37_79b9).rotate_left(place % 31) | 1)
            .collect();
        let inner = times(right, &weights)?.unwrap_or_default();
        match (times(left, &inner)?, times(product, &weights)?) {
            (Some(wanted), Some(found)) if wanted == found => Ok(()),
            _ => Err(wrong("a product of whole numbers had a wrong value".into())),
        }
    }

    /// Returns the TFLOP/s.
    fn repeat(&mut self, element: Element, time: Duration) -> Result<f64> {
        let [left, right, first] = self.begin(element, Pattern::fractions)?;
        let batch: Vec<_> = (3..3 + BATCH).map(|which| self.matrix(which, element)).collect();
        let (mut spent, mut products, mut looked) = (Duration::ZERO, 0, Instant::now());
        while spent < time {
            let multiply = |&product: &Buffer| self.blas.multiply(element, self.side, [left, right], product);
            spent += self.gpu.time(|| batch.iter().try_for_each(multiply))?.max(Duration::from_micros(1));
            batch.iter().try_for_each(|&product| self.gpu.compare_and_spoil(product, first))?;
            products += BATCH;
            if spent >= time || looked.elapsed() > BETWEEN_LOOKS {
                if let count @ 1.. = self.gpu.take_wrong()? {
                    return Err(wrong(format!(
                        "{count} of the 8-byte words in {products} products differed from the first's"
                    )));
                }
                looked = Instant::now();
                (self.beat)();
            }
        }
        Ok(2.0 * (self.side as f64).powi(3) * products as f64 / spent.as_secs_f64() / 1e12)
    }
}

/// A square `matrix` times `vector`, modulo 2^32. It is `None` if an element is no whole number.
fn times(matrix: &[u8], element: Element, vector: &[u32]) -> Option<Vec<u32>> {
    match element {
        Element::Float => times_as(matrix, vector, f32::from_le_bytes),
        Element::Bfloat16 => times_as(matrix, vector, |[low, high]| f32::from_le_bytes([0, 0, low, high])),
        _ => times_as(matrix, vector, |bytes| {
            // A half's bits in a float's places lack only the difference of the biases.
            let bits = u32::from(u16::from_le_bytes(bytes));
            f32::from_bits((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 2f32.powi(112)
        }),
    }
}

fn times_as<const WIDTH: usize>(
    matrix: &[u8],
    vector: &[u32],
    decode: impl Fn([u8; WIDTH]) -> f32,
) -> Option<Vec<u32>> {
    let (mut sums, mut are_whole) = (vec![0u32; vector.len()], !vector.is_empty());
    for (column, weight) in matrix.as_chunks::<WIDTH>().0.chunks(vector.len().max(1)).zip(vector) {
        for (sum, bytes) in sums.iter_mut().zip(column) {
            let value = decode(*bytes);
            are_whole &= value as i32 as f32 == value;
            *sum = sum.wrapping_add((value as i32 as u32).wrapping_mul(*weight));
        }
    }
    are_whole.then_some(sums)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_is_read_by_columns_and_a_fraction_or_nan_is_refused() {
        let of = |element, bits: [u16; 4]| times(&bits.map(u16::to_le_bytes).concat(), element, &[1, 10]);
        // 1, -1, 0 and 3.
        assert_eq!(of(Element::Half, [0x3c00, 0xbc00, 0, 0x4200]).unwrap(), [1, 29]);
        assert_eq!(of(Element::Bfloat16, [0x3f80, 0xbf80, 0, 0x4040]).unwrap(), [1, 29]);
        assert_eq!(
            [of(Element::Half, [0x3800, 0, 0, 0]), of(Element::Bfloat16, [0x7fc0, 0, 0, 0])],
            [None, None]
        );
    }
}
