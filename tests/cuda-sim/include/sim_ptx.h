// Inline PTX, which the driver turns into calls of these, and libcu++'s barriers and TMA.
// An asynchronous copy ends at once.
#pragma once
#include "sim_map.h"
using size_t = __SIZE_TYPE__;
namespace std { template <class T> T&& move(T& value) { return static_cast<T&&>(value); } }

inline size_t __cvta_generic_to_shared(const void* at) { return (const unsigned char*)at - dynamic_shared_mem; }

namespace sim {

inline unsigned char* shared_at(size_t address, size_t bytes, size_t alignment) {
    if (address > shared_bytes || bytes > shared_bytes - address) fail("it passes its shared memory");
    if (address % alignment) fail("an address in shared memory is misaligned");
    return dynamic_shared_mem + address;
}

// Lanes work on each other's `mine`, which lasts until all have done.
template <class T, class Work> void together(T& mine, Work work) {
    T* all[32];
    __builtin_memcpy(all, share(&mine), sizeof all);
    work(all);
    wait(warp());
}

// A register holds two 16-bit neighbours. Lane 4g + t has those of row g, from column 2t.
template <bool Brain, int K> void mma(float* const (&d)[4], const unsigned (&a)[K / 4], const unsigned (&b)[K / 8], const float (&c)[4]) {
    struct { SimHalf<Brain> a[K / 4][2], b[K / 8][2]; } mine;
    __builtin_memcpy(mine.a, a, sizeof a), __builtin_memcpy(mine.b, b, sizeof b);
    together(mine, [&](auto* all) {
        for (int i = 0; i < 4; i++) {
            unsigned row = lane() / 4, column = lane() % 4 * 2 + i % 2;
            float sum = c[i];
            for (int k = 0; k < K; k++)
                sum += float(all[4 * row + k % 8 / 2]->a[k / 8 * 2 + i / 2][k % 2]) * float(all[4 * column + k % 8 / 2]->b[k / 8][k % 2]);
            *d[i] = sum;
        }
    });
}

// Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
template <bool Transposed, int N> void load_matrices(unsigned* const (&to)[N], unsigned address) {
    const unsigned long long* rows = share(address);
    auto entry = [&](int i, unsigned row, unsigned column) { return unsigned(((unsigned short*)shared_at(rows[8 * i + row], 16, 16))[column]); };
    unsigned g = lane() / 4, t = lane() % 4 * 2;
    for (int i = 0; i < N; i++)
        *to[i] = Transposed ? entry(i, t, g) | entry(i, t + 1, g) << 16 : entry(i, g, t) | entry(i, g, t + 1) << 16;
    wait(warp());
}

inline void copy_async(unsigned to, size_t from, unsigned bytes, unsigned given) {
    if (given > bytes || (given && from % bytes)) fail("an asynchronous copy is too long, or misaligned");
    __builtin_memset(shared_at(to, bytes, bytes), 0, bytes);
    __builtin_memcpy(dynamic_shared_mem + to, (const void*)from, given);
}

}  // namespace sim

namespace ptx {

#define SIM_MMA(type, brain) \
    inline void mma_sync_aligned_m16n8k16_row_col_f32_##type##_##type##_f32(float& d0, float& d1, float& d2, float& d3, \
        unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1, float c0, float c1, float c2, float c3) { \
        sim::mma<brain, 16>({&d0, &d1, &d2, &d3}, {a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}); \
    } \
    inline void mma_sync_aligned_m16n8k8_row_col_f32_##type##_##type##_f32(float& d0, float& d1, float& d2, float& d3, \
        unsigned a0, unsigned a1, unsigned b0, float c0, float c1, float c2, float c3) { \
        sim::mma<brain, 8>({&d0, &d1, &d2, &d3}, {a0, a1}, {b0}, {c0, c1, c2, c3}); \
    }
SIM_MMA(f16, false) SIM_MMA(bf16, true)

#define SIM_LDMATRIX(order, transposed) \
    inline void ldmatrix_sync_aligned_m8n8_x1_##order##_cta_b16(unsigned& a, unsigned at) { sim::load_matrices<transposed>({&a}, at); } \
    inline void ldmatrix_sync_aligned_m8n8_x2_##order##_cta_b16(unsigned& a, unsigned& b, unsigned at) { sim::load_matrices<transposed>({&a, &b}, at); } \
    inline void ldmatrix_sync_aligned_m8n8_x4_##order##_cta_b16(unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned at) { \
        sim::load_matrices<transposed>({&a, &b, &c, &d}, at); \
    }
SIM_LDMATRIX(shared, false) SIM_LDMATRIX(trans_shared, true)

#define SIM_COPY(level) \
    inline void cp_async_##level##_shared_cta_global(unsigned to, size_t from, unsigned bytes, unsigned given) { sim::copy_async(to, from, bytes, given); } \
    inline void cp_async_##level##_shared_cta_global(unsigned to, size_t from, unsigned bytes) { sim::copy_async(to, from, bytes, bytes); }
SIM_COPY(ca) SIM_COPY(cg)

// It holds a barrier until the thread's copies end, which they have.
inline void cp_async_mbarrier_arrive_shared_cta_b64(unsigned) {}
inline void elect_sync(unsigned& elected) { elected = sim::lane() == 0; }

}  // namespace ptx

namespace cooperative_groups {
struct thread_block {};
inline thread_block this_thread_block() { return {}; }
}

namespace cuda {

enum thread_scope { thread_scope_block };

// A phase ends when all have arrived, and all the bytes that they announced have too.
template <thread_scope> struct __align__(8) barrier {
    using arrival_token = bool;
    long long bytes : 31, expected : 15, pending : 15;
    bool phase : 1;

    friend void init(barrier* at, int count) { *at = {0, count, count, false}; }
    bool change(int arrivals, int announced) {
        bool before = phase;
        if ((pending -= arrivals) < 0) sim::fail("too many threads arrive at a barrier");
        if (!(bytes += announced) && !pending) pending = expected, phase = !phase;
        return sim::progress++, before;
    }
    bool arrive() { return change(1, 0); }
    void wait_parity(bool parity) {
        while (phase == parity) sim_switch(&sim::fibres[sim::current].resume, sim::scheduler);
        sim::progress++;
    }
    void wait(bool token) { wait_parity(token); }
    void arrive_and_wait() { wait(arrive()); }
};

namespace device {

using Barrier = barrier<thread_scope_block>;
static_assert(sizeof(Barrier) == 8);
inline unsigned long long* barrier_native_handle(Barrier& barrier) { return (unsigned long long*)&barrier; }
inline bool barrier_arrive_tx(Barrier& barrier, int arrivals, int bytes) { return barrier.change(arrivals, bytes); }
inline void barrier_expect_tx(Barrier& barrier, int bytes) { barrier.change(0, bytes); }

namespace experimental {

inline void fence_proxy_async_shared_cta() {}

// Copies a box, with zeros for what lies outside the tensor. A swizzle permutes the 16-byte pieces
// of each 128 bytes, by the bits of the address above those.
template <int Rank> void load_box(void* to, const SimMap& map, const int (&corner)[Rank], Barrier& barrier) {
    size_t count = 1, start = __cvta_generic_to_shared(to);
    for (int d = 0; d < Rank; d++) count *= map.box[d];
    if (map.rank != Rank) sim::fail("a TMA copy has the wrong rank");
    sim::shared_at(start, count * map.element, 128);
    for (size_t i = 0; i < count; i++) {
        size_t rest = i, offset = 0, at = start + i * map.element;
        bool inside = true;
        for (int d = 0; d < Rank; rest /= map.box[d++]) {
            size_t index = corner[d] + (long long)(rest % map.box[d]);
            inside &= index < map.sizes[d], offset += index * map.strides[d];
        }
        unsigned char* entry = dynamic_shared_mem + (at ^ (at >> 7 & (1 << map.swizzle) - 1) << 4);
        inside ? __builtin_memcpy(entry, map.data + offset, map.element) : __builtin_memset(entry, 0, map.element);
    }
    barrier.change(0, -int(count * map.element));
}

inline void cp_async_bulk_tensor_3d_global_to_shared(void* to, const void* map, int x, int y, int z, Barrier& barrier) {
    load_box(to, *(const SimMap*)map, {x, y, z}, barrier);
}

}  // namespace experimental
}  // namespace device
}  // namespace cuda
