// The part of CUDA's driver and of NVRTC that CubeCL calls. A "PTX" here is the kernel's C++ source.
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <regex>
#include <string>

namespace {

enum Status { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_PTX = 218, LAUNCH_FAILED = 719 };
using Launch = void (*)(const unsigned* grid, const unsigned* block, unsigned shared, void** arguments);

struct Kernel {
    std::string name, stem;
    Launch launch = nullptr;
};

double setting(const char* name, double otherwise) {
    const char* value = getenv(name);
    return value ? atof(value) : otherwise;
}

const bool executes = !setting("CUDA_SIM_COUNT", 0);
const int arch = setting("CUDA_SIM_ARCH", 90);
const size_t capacity = setting("CUDA_SIM_GIB", 80) * (1ull << 30);
const double full_after = setting("CUDA_SIM_FULL_AFTER", 1e18), broken_after = setting("CUDA_SIM_BROKEN_AFTER", 1e18);
const unsigned max_shared = (arch == 90 ? 227 : arch == 80 ? 163 : arch > 80 ? 99 : 64) * 1024;

struct Totals {
    std::mutex lock;
    std::map<uintptr_t, size_t> blocks;
    std::map<std::string, uint64_t> launches_by_name;
    // The launches that each stream has waited for. Those that all have are under null.
    std::map<void*, uint64_t> awaited;
    uint64_t last_of_library = 0;
    uint64_t launches = 0, kernels = 0, allocations = 0, reads = 0, writes = 0, bytes_read = 0, bytes_written = 0;
    size_t used = 0, peak = 0;
    FILE* trace = getenv("CUDA_SIM_TRACE") ? fopen(getenv("CUDA_SIM_TRACE"), "w") : nullptr;
};
// Never destroyed: CubeCL's threads outlive `main`.
Totals& totals = *new Totals;
#define LOCKED std::lock_guard<std::mutex> guard(totals.lock)

__attribute__((destructor)) void report() {
    const char* path = getenv("CUDA_SIM_REPORT");
    if (totals.trace) fflush(totals.trace);
    if (!path || !totals.peak) return;
    std::ofstream out(path);
    out << "{\"launches\":" << totals.launches << ",\"kernels\":" << totals.kernels
        << ",\"allocations\":" << totals.allocations << ",\"reads\":" << totals.reads
        << ",\"writes\":" << totals.writes << ",\"bytes_read\":" << totals.bytes_read
        << ",\"bytes_written\":" << totals.bytes_written << ",\"peak_bytes\":" << totals.peak << ",\"by_name\":{";
    const char* comma = "";
    for (auto& [name, count] : totals.launches_by_name) out << comma << '"' << name << "\":" << count, comma = ",";
    out << "}}\n";
}

void* pages(size_t bytes) {
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? nullptr : start;
}

// Each buffer ends where this many bytes begin that no kernel may touch, and as many come before its pages.
constexpr size_t FENCE = 1 << 20, PAGE = 4096, ALIGNMENT = 256;
size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

void* fenced(size_t bytes) {
    size_t room = rounded(bytes, PAGE);
    char* start = (char*)pages(room + 2 * FENCE);
    if (!start || mprotect(start, FENCE, PROT_NONE) || mprotect(start + FENCE + room, FENCE, PROT_NONE)) return nullptr;
    return start + FENCE + room - rounded(bytes, ALIGNMENT);
}

// Runs `work`, and names the kernel if it touches a fence.
template <class Work> void within_bounds(const std::string& name, Work work) {
    static const char* running;
    struct sigaction ours = {}, earlier;
    running = name.c_str();
    ours.sa_handler = [](int) { dprintf(2, "cuda-sim: %s: it reaches outside its buffers\n", running), abort(); };
    sigaction(SIGSEGV, &ours, &earlier);
    work();
    sigaction(SIGSEGV, &earlier, nullptr);
}

int allocate(void** start, size_t bytes) {
    LOCKED;
    if (totals.launches >= full_after || totals.used + bytes > capacity || !(*start = fenced(bytes))) return OUT_OF_MEMORY;
    totals.blocks[uintptr_t(*start)] = bytes, totals.allocations++;
    totals.peak = std::max(totals.peak, totals.used += bytes);
    return OK;
}

int release(void* start) {
    LOCKED;
    auto block = totals.blocks.find(uintptr_t(start));
    if (block == totals.blocks.end()) return INVALID_VALUE;
    munmap((char*)(uintptr_t(start) / PAGE * PAGE) - FENCE, rounded(block->second, PAGE) + 2 * FENCE);
    totals.used -= block->second;
    totals.blocks.erase(block);
    return OK;
}

// Where nothing is computed, a read gives whole numbers as floats, so that sampled streams part ways.
void invent(char* to, size_t bytes) {
    static uint32_t state = 1;
    memset(to, 0, bytes);
    for (size_t at = 0; at + 4 <= bytes; at += 4) {
        float value = 100 + ((state = state * 1664525 + 1013904223) >> 16) % 20;
        memcpy(to + at, &value, 4);
    }
}

int copy(bool reads, char* to, size_t to_pitch, const char* from, size_t from_pitch, size_t width, size_t rows) {
    LOCKED;
    (reads ? totals.reads : totals.writes)++;
    (reads ? totals.bytes_read : totals.bytes_written) += width * rows;
    if (totals.trace) {
        std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
        fprintf(totals.trace, "%s %zu %.6f\n", reads ? "read" : "write", width * rows, now.count());
    }
    for (size_t row = 0; row < rows && (executes || reads); row++)
        executes ? (void)memcpy(to + row * to_pitch, from + row * from_pitch, width) : invent(to + row * to_pitch, width);
    return OK;
}

// Each `asm volatile("a.b::c ..." : "=r"(x) : "r"(y));` becomes `ptx::a_b_c(x, y);`.
std::string without_ptx(const std::string& source) {
    static const std::regex opcode(R"([a-z]+\.sync[\w.:]*)"), operand(R"~("[=+]?[a-z]"\((\w+)\))~"), marks("[.:]+");
    std::string out;
    size_t done = 0;
    for (size_t at; (at = source.find("asm volatile(", done)) != std::string::npos;) {
        size_t end = source.find(");", at);
        std::string statement = source.substr(at, end - at), arguments;
        std::smatch name;
        std::regex_search(statement, name, opcode);
        for (std::sregex_iterator each(statement.begin(), statement.end(), operand), last; each != last; ++each)
            arguments += (arguments.empty() ? "" : ", ") + (*each)[1].str();
        out += source.substr(done, at - done) + "ptx::" + std::regex_replace(name.str(), marks, "_") + "(" + arguments;
        done = end;
    }
    return out + source.substr(done);
}

// Keeps the source under `stem` and, when kernels are executed, compiles it for this processor.
Launch compile(const std::string& source, const std::string& name, std::string stem, bool& failed) {
    stem = getenv("CUDA_SIM_KERNELS") + ("/" + stem);
    if (access((stem + ".cu").c_str(), F_OK)) std::ofstream(stem + ".cu") << source;
    if (!executes) return nullptr;
    if (access((stem + ".so").c_str(), F_OK)) {
        bool waits = source.find("_sync") != std::string::npos || source.find("__sync") != std::string::npos;
        std::string part = stem + "." + std::to_string(getpid());
        std::ofstream(part + ".cpp") << without_ptx(source) << "\nSIM_ENTRY(" << name << ", " << waits << ")\n";
        std::string command = "g++ -std=c++17 -O1 -w -Wno-psabi -fno-strict-aliasing -fvisibility=hidden -shared -fPIC -I'" +
                              std::string(getenv("CUDA_PATH")) + "/include' '" + part + ".cpp' -o '" + part + "'";
        if (system(command.c_str())) fprintf(stderr, "cuda-sim: g++ cannot compile %s.cpp\n", part.c_str()), abort();
        rename(part.c_str(), (stem + ".so").c_str());
        unlink((part + ".cpp").c_str());
    }
    void* library = dlopen((stem + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
    if ((failed = !library)) fprintf(stderr, "cuda-sim: %s\n", dlerror());
    return library ? Launch(dlsym(library, "sim_launch")) : nullptr;
}

struct Side {
    size_t x, y;
    int kind;
    char *host, *device;
    void* array;
    size_t pitch;
    bool on_host() const { return kind == 1; }
    char* start() const { return (on_host() ? host : device) + y * pitch + x; }
};
struct Copy2D {
    Side from, to;
    size_t width, rows;
};

// A context is its device's number, plus one.
thread_local intptr_t context = 0;
// Does a stream's work, and says whether that has ended.
bool (*on_wait)(void* stream) = nullptr;

}  // namespace

extern "C" {

#define DOES_NOTHING(name) int name() { return OK; }
DOES_NOTHING(cuInit) DOES_NOTHING(cuCtxSynchronize) DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuDevicePrimaryCtxRelease_v2) DOES_NOTHING(cuEventSynchronize)
DOES_NOTHING(cuStreamDestroy_v2)
DOES_NOTHING(cuMemFreeHost) DOES_NOTHING(nvrtcCompileProgram) DOES_NOTHING(nvrtcDestroyProgram)

int cuDevicePrimaryCtxRetain(intptr_t* handle, int device) { return *handle = device + 1, OK; }
int cuCtxSetCurrent(intptr_t handle) { return context = handle, OK; }
int cuCtxGetCurrent(intptr_t* handle) { return *handle = context, OK; }
int cuStreamCreate(intptr_t** stream) { return *stream = new intptr_t(context), OK; }
int cuStreamQuery(void* stream) { return !on_wait || on_wait(stream) ? OK : 600; }  // CUDA_ERROR_NOT_READY
int cuStreamSynchronize(void* stream) {
    while (cuStreamQuery(stream)) usleep(1000);
    return OK;
}

// Everything runs at once, so events order nothing. They only keep account, so that a launch fails
// unless it would have waited for the library's last one, or the library's for every kernel.
int cuEventCreate(uint64_t** event) { return *event = new uint64_t(), OK; }
int cuEventDestroy_v2(uint64_t* event) { return delete event, OK; }
int cuCtxRecordEvent(void*, uint64_t* event) { LOCKED; return *event = totals.launches, OK; }
int cuStreamWaitEvent(void* stream, uint64_t* event) { LOCKED; return totals.awaited[stream] = *event, OK; }
int cuEventRecord(uint64_t* event, void* stream) { LOCKED; return *event = totals.awaited[stream], OK; }
int cuCtxWaitEvent(void*, uint64_t* event) { LOCKED; return totals.awaited[nullptr] = *event, OK; }

// What cublas.cpp asks.
bool sim_library_launch(void* stream) {
    LOCKED;
    if (totals.launches >= broken_after || totals.awaited[stream] != totals.launches) return false;
    totals.awaited[stream] = totals.last_of_library = ++totals.launches, totals.launches_by_name["library"]++;
    if (totals.trace) fprintf(totals.trace, "launch library 0 0 0 -\n");
    return true;
}

// What it and nccl.cpp ask.
int sim_device() { return context - 1; }
int sim_stream_device(intptr_t* stream) { return *stream - 1; }
bool sim_executes() { return executes; }
void sim_on_wait(bool (*work)(void* stream)) { on_wait = work; }
bool sim_holds(const void* start, size_t bytes) {
    LOCKED;
    auto block = totals.blocks.upper_bound(uintptr_t(start));
    return block != totals.blocks.begin() && (--block, uintptr_t(start) + bytes <= block->first + block->second);
}

int cuDriverGetVersion(int* version) { return *version = 13000, OK; }
int nvrtcVersion(int* major, int* minor) {
    int version = setting("CUDA_SIM_NVRTC", 13000);
    return *major = version / 1000, *minor = version % 1000 / 10, OK;
}
int cuDeviceGetUuid_v2(char* bytes, int device) { return memset(bytes, device, 16), OK; }
int cuDeviceGetCount(int* count) { return *count = setting("CUDA_SIM_DEVICES", 1), OK; }
int cuDeviceGet(int* device, int index) { return *device = index, OK; }
int cuDeviceGetName(char* name, int room, int) { return snprintf(name, room, "Simulated sm_%d", arch), OK; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = capacity, OK; }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = capacity - totals.used, *total = capacity, OK; }
int cuGetErrorName(int, const char** text) { return *text = "simulated error", OK; }
int cuGetErrorString(int code, const char** text) { return *text = code == 2 ? "out of memory" : "failed", OK; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
    const std::map<int, int> known = {{1, 1024},  {2, 1024},  {3, 1024},       {4, 64},         {5, INT32_MAX},
                                      {6, 65535}, {7, 65535}, {8, 49152},      {10, 32},        {14, 512},
                                      {16, 132},  {75, arch / 10}, {76, arch % 10}, {97, int(max_shared)}, {115, 1}};
    return known.count(attribute) ? (*value = known.at(attribute), OK) : INVALID_VALUE;
}

int cuMemAlloc_v2(void** start, size_t bytes) { return allocate(start, bytes); }
int cuMemAllocAsync(void** start, size_t bytes) { return allocate(start, bytes); }
int cuMemFree_v2(void* start) { return release(start); }
int cuMemFreeAsync(void* start) { return release(start); }
int cuMemAllocHost_v2(void** start, size_t bytes) { return (*start = pages(bytes)) ? OK : OUT_OF_MEMORY; }
int cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes) { return copy(false, to, 0, from, 0, bytes, 1); }
int cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes) { return copy(true, to, 0, from, 0, bytes, 1); }
int cuMemcpy2DAsync_v2(const Copy2D* c) {
    return copy(c->to.on_host(), c->to.start(), c->to.pitch, c->from.start(), c->from.pitch, c->width, c->rows);
}

int nvrtcCreateProgram(std::string** program, const char* source) { return *program = new std::string(source), OK; }
int nvrtcGetPTXSize(std::string* program, size_t* size) { return *size = program->size() + 1, OK; }
int nvrtcGetPTX(std::string* program, char* text) { return strcpy(text, program->c_str()), OK; }
int cuModuleLoadData(std::string** module, const char* source) { return *module = new std::string(source), OK; }

int cuModuleGetFunction(Kernel** kernel, std::string* module, const char* name) {
    LOCKED;
    bool failed = false;
    std::string stem = std::string(name).substr(0, 80) + "-" + std::to_string(std::hash<std::string>{}(*module));
    *kernel = new Kernel{name, stem, compile(*module, name, stem, failed)};
    totals.kernels++;
    return failed ? INVALID_PTX : OK;
}

int cuLaunchKernel(Kernel* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void*, void** arguments) {
    LOCKED;
    const unsigned grid[] = {gx, gy, gz}, block[] = {bx, by, bz};
    if (!gx || !gy || !gz || gx > INT32_MAX || gy > 65535 || gz > 65535 || bx * by * bz > 1024 || shared > max_shared) {
        fprintf(stderr, "cuda-sim: %s passes the device's limits: grid %u %u %u, block %u %u %u, shared %u\n",
                kernel->name.c_str(), gx, gy, gz, bx, by, bz, shared);
        return INVALID_VALUE;
    }
    if (totals.launches >= broken_after || totals.awaited[nullptr] < totals.last_of_library) return LAUNCH_FAILED;
    totals.launches++, totals.launches_by_name[kernel->name]++;
    if (totals.trace)
        fprintf(totals.trace, "launch %s %u %u %u %s\n", kernel->name.c_str(), gx * gy * gz, bx * by * bz, shared,
                kernel->stem.c_str());
    if (executes) within_bounds(kernel->name, [&] { kernel->launch(grid, block, shared, arguments); });
    return OK;
}
}
