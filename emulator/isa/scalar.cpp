// Scalar arithmetic and comparisons.
#include <functional>
#include <string>

#include "emulator/isa/numbers.hpp"
#include "emulator/isa/opcodes.hpp"
#include "emulator/wave.hpp"

namespace longwave::emu {
namespace {

/// Sources are widened to 64 bits, signed ones with their sign; the result is cut to its registers.
using Function = U64 (*)(U64 a, U64 b, bool& scc);

enum Flags : unsigned {
  kSigned = 1,
  kWide = 2,      ///< Its sources have 64 bits.
  kTests = 4,     ///< SCC says whether the result is not zero.
  kNoResult = 8,  ///< It only sets SCC.
  kUpdates = 16,  ///< The destination is its first source.
  kShortK = 32,   ///< Its last source is the encoding's 16-bit immediate.
};

U64 source(const Wave& wave, const Operand& operand, unsigned flags) {
  if ((flags & kWide) != 0) {
    const bool extends = (flags & kSigned) != 0 && operand.kind == Operand::Kind::kLiteral;
    if (!extends) return wave.scalar64(operand);
  }
  const U32 value = wave.scalar32(operand);
  return (flags & kSigned) != 0 ? static_cast<U64>(static_cast<I32>(value)) : value;
}

void write(Wave& wave, const Operand& target, U64 value) {
  if (target.count == 2) return wave.set_pair(target.index, value);
  wave.s[target.index] = static_cast<U32>(value);
  if (target.index == kM0) wave.m0_written_at = wave.cycle;
}

void define(OpcodeTable& table, const std::string& name, unsigned flags, Function function) {
  table["s_" + name] = {Unit::kScalar, 0, [=](Wave& wave, const Instruction& in) {
                          const int first = (flags & (kNoResult | kUpdates)) != 0 ? 0 : 1;
                          const U64 a = source(wave, in.operands[first], flags);
                          U64 b = source(wave, in.operands[first + 1], flags);
                          if ((flags & kShortK) != 0) {
                            b = in.immediate();
                            if ((flags & kSigned) != 0) b = static_cast<U64>(static_cast<I16>(b));
                          }
                          U64 result = function(a, b, wave.scc);
                          if ((flags & kNoResult) != 0) {
                            wave.scc = result != 0;
                            return;
                          }
                          if (in.operands[0].count == 1) result = static_cast<U32>(result);
                          if ((flags & kTests) != 0) wave.scc = result != 0;
                          write(wave, in.operands[0], result);
                        }};
}

U64 carrying(U64 sum, bool& scc) {
  scc = sum >> 32 != 0;
  return sum;
}

U64 overflowing(U64 sum, bool& scc) {
  scc = static_cast<I64>(sum) != static_cast<I32>(sum);
  return sum;
}

bool less(U64 a, U64 b) { return static_cast<I64>(a) < static_cast<I64>(b); }

U64 choose(bool first, U64 a, U64 b, bool& scc) {
  scc = first;
  return first ? a : b;
}

struct ScalarRow {
  const char* name;
  unsigned flags;
  Function function;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OP(result)                                                                        \
  []([[maybe_unused]] U64 a, [[maybe_unused]] U64 b, [[maybe_unused]] bool& scc) -> U64 { \
    return result;                                                                        \
  }

constexpr ScalarRow kArithmetic[] = {
    {"mov_b32", 0, OP(a)},
    {"mov_b64", kWide, OP(a)},
    {"movk_i32", kSigned | kUpdates | kShortK, OP(b)},
    {"cmov_b32", kUpdates, OP(scc ? b : a)},
    {"cmov_b64", kUpdates | kWide, OP(scc ? b : a)},
    {"cmovk_i32", kSigned | kUpdates | kShortK, OP(scc ? b : a)},
    {"cselect_b32", 0, OP(scc ? a : b)},
    {"cselect_b64", kWide, OP(scc ? a : b)},
    {"add_u32", 0, OP(carrying(a + b, scc))},
    {"addc_u32", 0, OP(carrying(a + b + scc, scc))},
    {"sub_u32", 0, OP(carrying(a - b, scc))},
    {"subb_u32", 0, OP(carrying(a - b - scc, scc))},
    {"add_i32", kSigned, OP(overflowing(a + b, scc))},
    {"sub_i32", kSigned, OP(overflowing(a - b, scc))},
    {"addk_i32", kSigned | kUpdates | kShortK, OP(overflowing(a + b, scc))},
    {"lshl1_add_u32", 0, OP(carrying((a << 1) + b, scc))},
    {"lshl2_add_u32", 0, OP(carrying((a << 2) + b, scc))},
    {"lshl3_add_u32", 0, OP(carrying((a << 3) + b, scc))},
    {"lshl4_add_u32", 0, OP(carrying((a << 4) + b, scc))},
    {"mul_i32", 0, OP((a * b))},
    {"mulk_i32", kSigned | kUpdates | kShortK, OP((a * b))},
    {"mul_hi_u32", 0, OP((a * b) >> 32)},
    {"mul_hi_i32", kSigned, OP((a * b) >> 32)},
    {"min_i32", kSigned, OP(choose(less(a, b), a, b, scc))},
    {"min_u32", 0, OP(choose(a < b, a, b, scc))},
    {"max_i32", kSigned, OP(choose(less(b, a), a, b, scc))},
    {"max_u32", 0, OP(choose(a > b, a, b, scc))},
    {"abs_i32", kSigned | kTests, OP(less(a, 0) ? -a : a)},
    {"absdiff_i32", kSigned | kTests, OP(static_cast<I32>(a - b) < 0 ? b - a : a - b)},
    {"not_b32", kTests, OP(~a)},
    {"not_b64", kWide | kTests, OP(~a)},
    {"lshl_b32", kTests, OP(a << b % 32)},
    {"lshl_b64", kWide | kTests, OP(a << b % 64)},
    {"lshr_b32", kTests, OP(a >> b % 32)},
    {"lshr_b64", kWide | kTests, OP(a >> b % 64)},
    {"ashr_i32", kSigned | kTests, OP(static_cast<I64>(a) >> b % 32)},
    {"ashr_i64", kSigned | kWide | kTests, OP(static_cast<I64>(a) >> b % 64)},
    {"bfm_b32", 0, OP(((U64{1} << a % 32) - 1) << b % 32)},
    {"bfm_b64", 0, OP(((U64{1} << a % 64) - 1) << b % 64)},
    {"bfe_u32", kTests, OP(bit_field(a, b % 32, b >> 16 & 127))},
    {"bfe_i32", kSigned | kTests, OP(bit_field<I64>(a, b % 32, b >> 16 & 127))},
    {"bfe_u64", kWide | kTests, OP(bit_field(a, b % 64, b >> 16 & 127))},
    {"bfe_i64", kSigned | kWide | kTests, OP(bit_field<I64>(a, b % 64, b >> 16 & 127))},
    {"brev_b32", 0, OP(reverse_bits(a))},
    {"brev_b64", kWide, OP(U64{reverse_bits(a)} << 32 | reverse_bits(a >> 32))},
    {"bcnt1_i32_b32", kTests, OP(std::popcount(a))},
    {"bcnt1_i32_b64", kWide | kTests, OP(std::popcount(a))},
    {"bcnt0_i32_b32", kTests, OP(32 - std::popcount(a))},
    {"bcnt0_i32_b64", kWide | kTests, OP(64 - std::popcount(a))},
    {"ff1_i32_b32", 0, OP(first_one_from_low(a))},
    {"ff1_i32_b64", kWide, OP(first_one_from_low(a))},
    {"flbit_i32_b32", 0, OP(first_one_from_high<U32>(a))},
    {"flbit_i32_b64", kWide, OP(first_one_from_high(a))},
    {"flbit_i32", 0, OP(first_unlike_sign(a))},
    {"sext_i32_i8", 0, OP(bit_field<I64>(a, 0, 8))},
    {"sext_i32_i16", 0, OP(bit_field<I64>(a, 0, 16))},
    {"bitset0_b32", kUpdates, OP(a & ~(U64{1} << b % 32))},
    {"bitset1_b32", kUpdates, OP(a | U64{1} << b % 32)},
    {"bitset0_b64", kUpdates | kWide, OP(a & ~(U64{1} << b % 64))},
    {"bitset1_b64", kUpdates | kWide, OP(a | U64{1} << b % 64)},
    {"pack_ll_b32_b16", 0, OP((a & 0xffff) | b << 16)},
    {"pack_lh_b32_b16", 0, OP((a & 0xffff) | (b & 0xffff0000))},
    {"pack_hh_b32_b16", 0, OP(a >> 16 | (b & 0xffff0000))},
    {"bitcmp0_b32", kNoResult, OP(~a >> b % 32 & 1)},
    {"bitcmp1_b32", kNoResult, OP(a >> b % 32 & 1)},
    {"bitcmp0_b64", kNoResult | kWide, OP(~a >> b % 64 & 1)},
    {"bitcmp1_b64", kNoResult | kWide, OP(a >> b % 64 & 1)},
    {"cmp_eq_u64", kNoResult | kWide, OP(a == b)},
    {"cmp_lg_u64", kNoResult | kWide, OP(a != b)},
};

constexpr ScalarRow kLogic[] = {
    {"and", 0, OP((a & b))},   {"or", 0, OP(a | b)},     {"xor", 0, OP(a ^ b)},
    {"nand", 0, OP(~(a & b))}, {"nor", 0, OP(~(a | b))}, {"xnor", 0, OP(~(a ^ b))},
    {"andn2", 0, OP(a & ~b)},  {"orn2", 0, OP(a | ~b)},
};

constexpr ScalarRow kRelations[] = {
    {"eq", 0, OP(a == b)},     {"lg", 0, OP(a != b)},      {"lt", 0, OP(less(a, b))},
    {"gt", 0, OP(less(b, a))}, {"le", 0, OP(!less(b, a))}, {"ge", 0, OP(!less(a, b))},
};

void define_save_exec(OpcodeTable& table, const std::string& name, Function function) {
  table["s_" + name + "_saveexec_b64"] = {
      Unit::kScalar, 0, [=](Wave& wave, const Instruction& in) {
        const U64 before = wave.exec();
        wave.set_pair(kExec, function(wave.scalar64(in.operands[1]), before, wave.scc));
        wave.set_pair(in.operands[0].index, before);
        wave.scc = wave.exec() != 0;
      }};
}

}  // namespace

void add_scalar_opcodes(OpcodeTable& table) {
  for (const ScalarRow& row : kArithmetic) define(table, row.name, row.flags, row.function);
  for (const ScalarRow& row : kLogic) {
    const std::string name = row.name;
    define(table, name + "_b32", kTests, row.function);
    define(table, name + "_b64", kTests | kWide, row.function);
    define_save_exec(table, name, row.function);
  }
  define_save_exec(table, "andn1", OP(~a & b));
  define_save_exec(table, "orn1", OP(~a | b));
  for (const ScalarRow& row : kRelations) {
    const std::string name = row.name;
    define(table, "cmp_" + name + "_u32", kNoResult, row.function);
    define(table, "cmp_" + name + "_i32", kNoResult | kSigned, row.function);
    define(table, "cmpk_" + name + "_u32", kNoResult | kShortK, row.function);
    define(table, "cmpk_" + name + "_i32", kNoResult | kShortK | kSigned, row.function);
  }
}

}  // namespace longwave::emu
