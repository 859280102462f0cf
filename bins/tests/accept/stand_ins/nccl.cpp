// Stands in for NCCL and RCCL, with NCCL's real header. The ranks share a file in the folder MEETING.
// Each collective takes the time that makes its bus bandwidth exactly that of the slowest rank.

#include <fcntl.h>
#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <vector>

#include "machine.h"

struct Seat {
    char host[64];
    double gbps;
    char data[1 << 20];
};

struct Room {
    std::atomic<int> arrivals;
    Seat seats[];
};

struct ncclComm {
    Room *room;
    int rank, ranks, barriers;
    double gbps;

    void wait_for_all() {
        room->arrivals++, barriers++;
        while (room->arrivals < barriers * ranks) usleep(100);
    }
};

struct Transfer {
    char *buffer;
    size_t bytes;
    int peer;
};
static std::vector<Transfer> sends, receives;
static ncclComm *grouped;

static size_t width(ncclDataType_t type) {
    if (type == ncclInt8 || type == ncclUint8) return 1;
    if (type == ncclHalf || type == ncclBfloat16) return 2;
    return type == ncclInt32 || type == ncclUint32 || type == ncclFloat ? 4 : 8;
}

template <class Number> static void combine(char *into, const char *from, size_t bytes, ncclRedOp_t op) {
    for (size_t index = 0; index < bytes / sizeof(Number); index++) {
        double x = ((Number *)into)[index], y = ((Number *)from)[index];
        ((Number *)into)[index] = op == ncclSum ? x + y : op == ncclProd ? x * y : op == ncclMax ? std::max(x, y) : std::min(x, y);
    }
}

static void reduce(ncclComm *comm, char *into, size_t offset, size_t bytes, ncclDataType_t type, ncclRedOp_t op) {
    auto step = type == ncclFloat ? combine<float> : type == ncclDouble ? combine<double>
              : type == ncclHalf ? combine<_Float16> : type == ncclBfloat16 ? combine<Bfloat>
              : width(type) == 1 ? combine<signed char> : width(type) == 4 ? combine<int> : combine<long>;
    memcpy(into, comm->room->seats[0].data + offset, bytes);
    for (int rank = 1; rank < comm->ranks; rank++) step(into, comm->room->seats[rank].data + offset, bytes, op);
}

// Shows `bytes` of `input` to all, lets `take` read theirs, and counts `on_the_bus` bytes.
template <class Take> static ncclResult_t exchange(ncclComm *comm, const void *input, size_t bytes, double on_the_bus, Take take) {
    if (has("frozen")) raise(SIGSTOP);
    if (has("crash")) raise(SIGSEGV);
    char *own = comm->room->seats[comm->rank].data;
    bytes = worked_on(bytes);
    memcpy(own, input, bytes);
    bool is_remote = strcmp(comm->room->seats[0].host, comm->room->seats[comm->ranks - 1].host);
    if (is_remote && has("crash-on-wire")) raise(SIGSEGV);
    for (size_t at = bytes / 8 + 3; at < bytes && (has("wrong-sum") || (is_remote && has("wrong-wire"))); at += bytes / 2) own[at] ^= 0x10;
    comm->wait_for_all();
    take();
    comm->wait_for_all();
    return elapse(on_the_bus, comm->gbps), ncclSuccess;
}

extern "C" {
ncclResult_t ncclGetVersion(int *version) { return *version = 29901, ncclSuccess; }
const char *ncclGetErrorString(ncclResult_t) { return "pretended error"; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    std::string path = std::string(getenv("MEETING")) + "/room-XXXXXX";
    close(mkstemp(path.data()));
    return strcpy(id->internal, strrchr(path.c_str(), '/')), ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int ranks, ncclUniqueId id, int rank) {
    std::string path = std::string(getenv("MEETING")) + id.internal, rail = getenv("NCCL_IB_HCA") ?: "";
    size_t size = sizeof(Room) + ranks * sizeof(Seat);
    int file = open(path.c_str(), O_RDWR);
    if (ftruncate(file, size)) return ncclSystemError;
    auto comm = *made = new ncclComm{(Room *)mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), rank, ranks};
    Seat *seats = comm->room->seats;
    strncpy(seats[rank].host, host(), 63);
    comm->wait_for_all();
    unlink(path.c_str());

    bool is_remote = strcmp(seats[0].host, seats[ranks - 1].host);
    bool has_rdma = !access("/sys/class/infiniband", F_OK) && !has("sockets");
    fprintf(stderr, "%s:1:1 [0] NCCL INFO Bootstrap\n%1$s:1:1 [0] NCCL INFO Using network %s\n", host(), has_rdma ? "IB" : "Socket");
    if (!rail.empty() && !has("plugin")) fprintf(stderr, "%s:1:1 [0] NCCL INFO NET/IB : Using [0]%s/IB\n", host(), &rail[1]);
    if (has("small-shm")) {
        fprintf(stderr, "%s:1:1 [0] shmutils.cc:1 NCCL WARN failed to extend /dev/shm/nccl-a\n", host());
        return ncclSystemError;
    }
    if (is_remote && has("refused")) {
        fprintf(stderr, "%s:1:1 [0] socket.cc:1 NCCL WARN connect failed: Connection refused\n", host());
        return ncclSystemError;
    }
    bool is_slow = !is_remote ? has("slow-inside")
                 : rail.empty() ? has("slow-network") || has((std::string("slow-to-") + seats[ranks - 1].host).c_str())
                                : has(("slow" + rail).c_str());
    seats[rank].gbps = (!is_remote ? 400 : rail.empty() ? 90 : 45) / (is_slow ? 3. : 1);
    comm->wait_for_all();
    comm->gbps = std::min_element(seats, seats + ranks, [](auto &one, auto &other) { return one.gbps < other.gbps; })->gbps;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t) {
    size_t bytes = count * width(type);
    return exchange(comm, input, bytes, 2. * bytes * (comm->ranks - 1) / comm->ranks,
                    [&] { reduce(comm, (char *)output, 0, worked_on(bytes), type, op); });
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t) {
    size_t each = count * width(type);
    return exchange(comm, input, each * comm->ranks, each * (comm->ranks - 1.),
                    [&] { reduce(comm, (char *)output, comm->rank * each, each, type, op); });
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t) {
    size_t each = count * width(type);
    return exchange(comm, input, each, each * (comm->ranks - 1.), [&] {
        for (int rank = 0; rank < comm->ranks; rank++) memcpy((char *)output + rank * each, comm->room->seats[rank].data, each);
    });
}

ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t) {
    size_t bytes = count * width(type);
    return exchange(comm, input, bytes, bytes, [&] { memcpy(output, comm->room->seats[root].data, bytes); });
}

ncclResult_t ncclGroupStart() { return sends.clear(), receives.clear(), ncclSuccess; }

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t) {
    return grouped = comm, sends.push_back({(char *)input, count * width(type), peer}), ncclSuccess;
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t, cudaStream_t) {
    return receives.push_back({(char *)output, count * width(type), peer}), ncclSuccess;
}

// A rank sends to one peer, or as much to each.
ncclResult_t ncclGroupEnd() {
    size_t each = sends[0].bytes, on_the_bus = 0;
    std::vector<char> all(each * sends.size());
    for (auto &send : sends) {
        memcpy(all.data() + send.peer % sends.size() * each, send.buffer, each);
        on_the_bus += send.peer != grouped->rank ? each : 0;
    }
    return exchange(grouped, all.data(), all.size(), on_the_bus, [&] {
        for (auto &receive : receives)
            memcpy(receive.buffer, grouped->room->seats[receive.peer].data + grouped->rank % sends.size() * each, each);
    });
}
}
