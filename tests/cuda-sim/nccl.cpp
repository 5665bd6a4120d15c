// The part of NCCL that mage calls, compiled against NCCL's own header. Ranks meet through files.
//
// It holds a caller to the rules of NCCL's manual: each rank has a device of its own, which is current
// when it joins; all make the same calls in the same order; buffers are the device's; and nothing has
// happened until the stream is waited for.
//
// CUDA_SIM_NCCL_BROKEN names a failure. `all`: no rank can join. `join`: rank 1 cannot, and the others
// wait for it for ever. `connect`: the same at the first group. `network`: from the fifth group on, no
// operation ends, and only rank 1 is told, by ncclCommGetAsyncError.
#include <nccl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

extern "C" {
int sim_device();
int sim_stream_device(void* stream);
bool sim_executes();
void sim_on_wait(bool (*work)(void* stream));
bool sim_holds(const void* start, size_t bytes);
}

struct ncclComm {
    std::string folder;
    int rank, size, device, rounds = 0;

    // Every rank's `message`.
    std::vector<std::string> gather(const std::string& message) {
        std::string stem = folder + "/" + std::to_string(rounds++) + "-", own = stem + std::to_string(rank);
        std::ofstream(own + ".part") << message;
        rename((own + ".part").c_str(), own.c_str());
        std::vector<std::string> all;
        for (int other = 0; other < size; other++) {
            std::string path = stem + std::to_string(other);
            while (access(path.c_str(), F_OK)) usleep(200);
            all.push_back((std::stringstream() << std::ifstream(path).rdbuf()).str());
        }
        // Every rank has begun this round, and so has read the one before.
        unlink((folder + "/" + std::to_string(rounds - 2) + "-" + std::to_string(rank)).c_str());
        return all;
    }
};

namespace {

struct Call {
    bool sums;
    const void* from;
    void* to;
    size_t bytes;
    int root;
    ncclComm_t comm;
    cudaStream_t stream;
};

std::vector<Call> grouped, enqueued;
int depth = 0, groups = 0;

bool breaks(const char* how) {
    const char* named = getenv("CUDA_SIM_NCCL_BROKEN");
    return named && !strcmp(named, how);
}

bool has_lost_network() { return breaks("network") && groups > 4; }

[[noreturn]] void fail(const char* cause) { fprintf(stderr, "cuda-sim: NCCL: %s\n", cause), abort(); }

void run(const Call& call) {
    std::string form = std::to_string(call.sums) + " " + std::to_string(call.bytes) + " " + std::to_string(call.root);
    for (const std::string& other : call.comm->gather(form))
        if (other != form) fail("the ranks make different calls");
    if (const char* log = getenv("CUDA_SIM_NCCL_LOG"); log && call.comm->rank == 0)
        std::ofstream(log, std::ios::app) << (call.sums ? "reduce " : "broadcast ") << call.bytes << "\n";
    if (!sim_executes()) return;
    auto all = call.comm->gather(std::string((const char*)call.from, call.bytes));
    if (!call.sums) return void(memcpy(call.to, all[call.root].data(), call.bytes));
    for (size_t i = 0; call.comm->rank == call.root && i < call.bytes / 4; i++) {
        float sum = 0;
        for (const std::string& part : all) sum += ((const float*)part.data())[i];
        ((float*)call.to)[i] = sum;
    }
}

bool on_wait(void* stream) {
    if (enqueued.empty() || enqueued[0].stream != stream) return true;
    if (has_lost_network()) return false;
    for (const Call& call : enqueued) run(call);
    return enqueued.clear(), true;
}

ncclResult_t enqueue(Call call) {
    bool is_held = sim_holds(call.from, call.bytes) && sim_holds(call.to, call.bytes);
    bool is_local = sim_stream_device(call.stream) == call.comm->device;
    if (!is_held || !is_local || call.root < 0 || call.root >= call.comm->size) return ncclInvalidArgument;
    (depth ? grouped : enqueued).push_back(call);
    return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
    return result == ncclInvalidArgument ? "invalid argument" : result == ncclInvalidUsage ? "invalid usage" : "system error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
    // The whole of it must reach the other ranks, so the name is at its end.
    memset(id, 0xff, sizeof *id);
    char* name = id->internal + sizeof *id - 16;
    snprintf(name, 16, "nccl-%d", getpid());
    std::filesystem::path folder = std::filesystem::path(getenv("CUDA_SIM_KERNELS")) / name;
    std::filesystem::remove_all(folder);
    return std::filesystem::create_directory(folder) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
    if (rank < 0 || rank >= size || sim_device() < 0) return ncclInvalidArgument;
    if (breaks("all") || (breaks("join") && rank == 1)) return ncclSystemError;
    std::string folder = getenv("CUDA_SIM_KERNELS") + ("/" + std::string(id.internal + sizeof id - 16));
    if (access(folder.c_str(), F_OK)) fail("a rank joins by a name that was never made");
    *comm = new ncclComm{folder, rank, size, sim_device()};
    auto devices = (*comm)->gather(std::to_string(sim_device()));
    for (int a = 0; a < size; a++)
        for (int b = 0; b < a; b++)
            if (devices[a] == devices[b]) return ncclInvalidUsage;
    return sim_on_wait(on_wait), ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if ((!enqueued.empty() && !has_lost_network()) || depth) fail("calls were never waited for");
    return enqueued.clear(), delete comm, ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
    return *error = has_lost_network() && comm->rank == 1 ? ncclSystemError : ncclSuccess, ncclSuccess;
}

ncclResult_t ncclGroupStart() { return depth++, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
    if (!depth) return ncclInvalidUsage;
    if (--depth) return ncclSuccess;
    if (breaks("connect")) {
        if (grouped[0].comm->rank == 1) return grouped.clear(), ncclSystemError;
        for (;;) pause();
    }
    groups++, enqueued.insert(enqueued.end(), grouped.begin(), grouped.end()), grouped.clear();
    return ncclSuccess;
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
    if (type != ncclFloat32 || op != ncclSum) fail("only sums of floats are simulated");
    return enqueue({true, from, to, 4 * count, root, comm, stream});
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    if (type != ncclUint8) fail("only bytes are simulated");
    return enqueue({false, from, to, count, root, comm, stream});
}
