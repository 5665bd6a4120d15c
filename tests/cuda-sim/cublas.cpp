// The part of cuBLAS that mage calls, held to the rules of its manual. Matrices are column-major.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

extern "C" {
bool sim_executes();
bool sim_holds(const void* start, size_t bytes);
bool sim_library_launch(void* stream);
}

namespace {

enum Status { SUCCESS = 0, INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Type { F32 = 0, F16 = 2, BF16 = 14 };
constexpr int COMPUTE_32F = 68;

struct Handle { void* stream; };

struct Matrix {
    const void* data;
    int type, stride, rows, columns;

    bool is_valid() const { return stride >= rows && sim_holds(data, (size_t(columns - 1) * stride + rows) * (type == F32 ? 4 : 2)); }
    float at(int row, int column) const {
        if (type == F32) return ((const float*)data)[size_t(column) * stride + row];
        uint16_t bits = ((const uint16_t*)data)[size_t(column) * stride + row];
        return type == F16 ? float(__builtin_bit_cast(_Float16, bits)) : __builtin_bit_cast(float, uint32_t(bits) << 16);
    }
    void set(int row, int column, float value) const {
        size_t place = size_t(column) * stride + row;
        uint32_t bits = __builtin_bit_cast(uint32_t, value);
        if (type == F32) ((float*)data)[place] = value;
        else if (type == F16) ((_Float16*)data)[place] = value;
        else ((uint16_t*)data)[place] = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    // Its columns one after another, or those of its transpose.
    std::vector<float> widened(bool transposed) const {
        std::vector<float> all(size_t(rows) * columns);
        for (int column = 0; column < columns; column++)
            for (int row = 0; row < rows; row++)
                all[transposed ? size_t(row) * columns + column : size_t(column) * rows + row] = at(row, column);
        return all;
    }
};

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** handle) { return *handle = new Handle{}, SUCCESS; }
int cublasDestroy_v2(Handle* handle) { return delete handle, SUCCESS; }
int cublasSetStream_v2(Handle* handle, void* stream) { return handle->stream = stream, SUCCESS; }

int cublasGemmEx(Handle* handle, int a_turned, int b_turned, int m, int n, int k, const float* alpha, const void* a_data, int a_type,
                 int a_stride, const void* b_data, int b_type, int b_stride, const float* beta, void* c_data, int c_type, int c_stride,
                 int compute) {
    if (a_type != b_type || (a_type != F16 && a_type != BF16) || (c_type != F32 && c_type != a_type) || compute != COMPUTE_32F) return NOT_SUPPORTED;
    Matrix a{a_data, a_type, a_stride, a_turned ? k : m, a_turned ? m : k}, b{b_data, b_type, b_stride, b_turned ? n : k, b_turned ? k : n};
    Matrix c{c_data, c_type, c_stride, m, n};
    if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return INVALID_VALUE;
    if (!sim_library_launch(handle->stream)) return EXECUTION_FAILED;
    if (!sim_executes()) return SUCCESS;
    std::vector<float> left = a.widened(a_turned), right = b.widened(b_turned);
    for (size_t j = 0; j < n; j++) {
        std::vector<float> sums(m);
        for (size_t term = 0; term < k; term++)
            for (size_t i = 0; i < m; i++) sums[i] += left[term * m + i] * right[j * k + term];
        // With a beta of 0, what is there is not read.
        for (size_t i = 0; i < m; i++) c.set(i, j, *alpha * sums[i] + (*beta ? *beta * c.at(i, j) : 0));
    }
    return SUCCESS;
}
}
