// NVIDIA Hopper (sm_90a): the asynchronous matrix instruction of four waves.
#pragma once

#include <cstdint>

#include "../types.hpp"
#include "nvidia.hpp"

namespace longwave::wave::wgmma {

inline constexpr int kWaves = 4;
inline constexpr int kThreads = kWaves * Nvidia::kWaveSize;
inline constexpr int kRows = 64;
inline constexpr int kDepth = 16;

/// C[64, N]. A thread holds, of each eight columns, a pair in one row and the pair eight rows down.
template <int N>
struct Accumulator {
  float at[N / 2];

  static LONGWAVE_DEVICE int row(int i) {
    return Nvidia::wave() % kWaves * 16 + Nvidia::lane() / 4 + i / 2 % 2 * 8;
  }
  static LONGWAVE_DEVICE int column(int i) { return i / 4 * 8 + Nvidia::lane() % 4 * 2 + i % 2; }
};

/// An operand in shared memory: rows of 64 swizzled values, from a multiple of 1,024 bytes.
class Descriptor {
 public:
  /// `next_block_bytes` leads to the same rows' next 64 values. Only a transposed operand
  /// that is wider than one block needs it.
  LONGWAVE_DEVICE explicit Descriptor(const void* rows, uint32_t next_block_bytes = 16)
      : low_((Nvidia::shared_address(rows) >> 4 & 0x3FFF) | next_block_bytes >> 4 << 16) {}

  [[nodiscard]] LONGWAVE_DEVICE Descriptor advanced(int values) const {
    Descriptor moved = *this;
    moved.low_ += values / kChunkValues;
    return moved;
  }

  /// The same, where the instruction wants it. Every lane must call.
  [[nodiscard]] LONGWAVE_DEVICE Descriptor uniform() const {
    Descriptor same = *this;
    same.low_ = Nvidia::uniform(static_cast<int>(low_));
    return same;
  }

  [[nodiscard]] LONGWAVE_DEVICE uint64_t bits() const {
    constexpr uint64_t kEightRowsApart = uint64_t{1024 >> 4} << 32;
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    return kSwizzle128 | kEightRowsApart | low_;
  }

 private:
  uint32_t low_;
};

/// Comes before a batch of instructions whose registers other code has touched.
LONGWAVE_DEVICE void fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
/// Closes a batch.
LONGWAVE_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
/// Returns once no more than the latest kPending batches are unfinished.
template <int kPending>
LONGWAVE_DEVICE void wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of `c` across the fence() or wait() beside it.
template <int N>
LONGWAVE_DEVICE void pin(Accumulator<N>& c) {
#pragma unroll
  for (int i = 0; i < N / 2; ++i) asm volatile("" : "+f"(c.at[i])::"memory");
}

// The instruction names each register, so its forms can only be spelt by macros.
#define LONGWAVE_C8(i)                                                                       \
  "+f"(c.at[i]), "+f"(c.at[i + 1]), "+f"(c.at[i + 2]), "+f"(c.at[i + 3]), "+f"(c.at[i + 4]), \
      "+f"(c.at[i + 5]), "+f"(c.at[i + 6]), "+f"(c.at[i + 7])
#define LONGWAVE_C32(i) LONGWAVE_C8(i), LONGWAVE_C8(i + 8), LONGWAVE_C8(i + 16), LONGWAVE_C8(i + 24)
#define LONGWAVE_LIST16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define LONGWAVE_LIST32 \
  LONGWAVE_LIST16       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LONGWAVE_LIST64                                                                          \
  LONGWAVE_LIST32                                                                                \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
  "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define LONGWAVE_LIST96                                                              \
  LONGWAVE_LIST64                                                                    \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define LONGWAVE_LIST128                                                                         \
  LONGWAVE_LIST96                                                                                \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, " \
  "%127"
#define LONGWAVE_WGMMA(n, type, list, adds, operands)                               \
  "{ .reg .pred p; setp.ne.b32 p, " adds ", 0; wgmma.mma_async.sync.aligned.m64n" n \
  "k16.f32." type "." type " {" list "}, " operands "; }"
#define LONGWAVE_FORMS(Value, type)                                                             \
  LONGWAVE_DEVICE void multiply(Value, Accumulator<64>& c, Descriptor a, Descriptor b,          \
                                bool adds) {                                                    \
    asm volatile(LONGWAVE_WGMMA("64", type, LONGWAVE_LIST32, "%34", "%32, %33, p, 1, 1, 0, 0")  \
                 : LONGWAVE_C32(0)                                                              \
                 : "l"(a.bits()), "l"(b.bits()), "r"(int{adds}));                               \
  }                                                                                             \
  LONGWAVE_DEVICE void multiply(Value, Accumulator<128>& c, Descriptor a, Descriptor b,         \
                                bool adds) {                                                    \
    asm volatile(LONGWAVE_WGMMA("128", type, LONGWAVE_LIST64, "%66", "%64, %65, p, 1, 1, 0, 0") \
                 : LONGWAVE_C32(0), LONGWAVE_C32(32)                                            \
                 : "l"(a.bits()), "l"(b.bits()), "r"(int{adds}));                               \
  }                                                                                             \
  LONGWAVE_DEVICE void multiply(Value, Accumulator<64>& c, const Chunk& a, Descriptor b,        \
                                bool adds) {                                                    \
    asm volatile(LONGWAVE_WGMMA("64", type, LONGWAVE_LIST32, "%37",                             \
                                "{%32, %33, %34, %35}, %36, p, 1, 1, 1")                        \
                 : LONGWAVE_C32(0)                                                              \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b.bits()),       \
                   "r"(int{adds}));                                                             \
  }                                                                                             \
  LONGWAVE_DEVICE void multiply(Value, Accumulator<128>& c, const Chunk& a, Descriptor b,       \
                                bool adds) {                                                    \
    asm volatile(LONGWAVE_WGMMA("128", type, LONGWAVE_LIST64, "%69",                            \
                                "{%64, %65, %66, %67}, %68, p, 1, 1, 1")                        \
                 : LONGWAVE_C32(0), LONGWAVE_C32(32)                                            \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b.bits()),       \
                   "r"(int{adds}));                                                             \
  }                                                                                             \
  LONGWAVE_DEVICE void multiply(Value, Accumulator<256>& c, const Chunk& a, Descriptor b,       \
                                bool adds) {                                                    \
    asm volatile(LONGWAVE_WGMMA("256", type, LONGWAVE_LIST128, "%133",                          \
                                "{%128, %129, %130, %131}, %132, p, 1, 1, 1")                   \
                 : LONGWAVE_C32(0), LONGWAVE_C32(32), LONGWAVE_C32(64), LONGWAVE_C32(96)        \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b.bits()),       \
                   "r"(int{adds}));                                                             \
  }

// multiply(Bf16{} or F16{}, c, a, b, adds) starts C = A B, plus C if `adds`, for N of 64 or 128.
// With A a Descriptor, both operands have kDepth along their rows: A is [64, 16] and B is [N, 16].
// With A in registers, laid out as 16 columns of an Accumulator packed in pairs, B is [16, N],
// and N may be 256 too.
LONGWAVE_FORMS(Bf16, "bf16")
LONGWAVE_FORMS(F16, "f16")

#define LONGWAVE_ROWS_FORM(n, list, operands, ...)                                          \
  template <int N, int kHeld>                                                               \
    requires(N == n && N <= kHeld)                                                          \
  LONGWAVE_DEVICE void multiply_rows(Accumulator<kHeld>& c, const Chunk& a, Descriptor b) { \
    asm volatile(LONGWAVE_WGMMA(#n, "bf16", list, "1", operands ", p, 1, 1, 0")             \
                 : __VA_ARGS__                                                              \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b.bits()));  \
  }

// multiply_rows<N>(c, a, b) starts C += A B in bf16 for the first N columns of C, with A in
// registers and B as [N, 16].
LONGWAVE_ROWS_FORM(32, LONGWAVE_LIST16, "{%16, %17, %18, %19}, %20", LONGWAVE_C8(0), LONGWAVE_C8(8))
LONGWAVE_ROWS_FORM(64, LONGWAVE_LIST32, "{%32, %33, %34, %35}, %36", LONGWAVE_C32(0))
LONGWAVE_ROWS_FORM(128, LONGWAVE_LIST64, "{%64, %65, %66, %67}, %68", LONGWAVE_C32(0),
                   LONGWAVE_C32(32))
LONGWAVE_ROWS_FORM(192, LONGWAVE_LIST96, "{%96, %97, %98, %99}, %100", LONGWAVE_C32(0),
                   LONGWAVE_C32(32), LONGWAVE_C32(64))
LONGWAVE_ROWS_FORM(256, LONGWAVE_LIST128, "{%128, %129, %130, %131}, %132", LONGWAVE_C32(0),
                   LONGWAVE_C32(32), LONGWAVE_C32(64), LONGWAVE_C32(96))

#undef LONGWAVE_ROWS_FORM
#undef LONGWAVE_FORMS
#undef LONGWAVE_WGMMA
#undef LONGWAVE_LIST128
#undef LONGWAVE_LIST96
#undef LONGWAVE_LIST64
#undef LONGWAVE_LIST32
#undef LONGWAVE_LIST16
#undef LONGWAVE_C32
#undef LONGWAVE_C8

}  // namespace longwave::wave::wgmma
