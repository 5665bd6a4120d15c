// A TMA descriptor: what the driver writes, and a kernel reads. The innermost dimension comes first.
#pragma once
struct SimMap {
    const char* data;
    unsigned rank, element, swizzle;
    unsigned box[5];
    unsigned long long sizes[5], strides[5];
};
static_assert(sizeof(SimMap) <= 128);
