// Shorthand for the ops that lowering makes: those of the llvm dialect, inside scf's loops.
#pragma once

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

#include <cstdint>

#include "dialect/Wave.hpp"

namespace longwave::compiler {

using Values = SmallVector<Value>;

class Code;

/// An integer of the generated program. Its operators make ops, and take it as unsigned.
struct Int {
  /// A number takes the type of the other operand.
  struct Operand {
    Operand(Int other) : value(other.value) {}
    Operand(int64_t number) : number(number) {}

    Value value;
    int64_t number = 0;
  };

  operator Value() const { return value; }

  Int operator+(Operand other) const;
  Int operator-(Operand other) const;
  Int operator*(Operand other) const;
  Int operator/(Operand other) const;
  Int operator%(Operand other) const;
  Int operator&(Operand other) const;
  Int operator|(Operand other) const;
  Int operator^(Operand other) const;
  Int operator<(Operand other) const;
  Int operator>=(Operand other) const;
  [[nodiscard]] Int equals(Operand other) const;
  [[nodiscard]] Int atMost(Operand other) const;
  [[nodiscard]] Int ceilDiv(Operand other) const { return (*this + other - 1) / other; }
  /// Widened with zeros, or cut.
  [[nodiscard]] Int withBits(unsigned bits) const;

  Code* code = nullptr;
  Value value;
};

class Code : public ImplicitLocOpBuilder {
 public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  template <class Op, class... Arguments>
  Value make(Arguments&&... arguments) {
    return Op::create(*this, getLoc(), std::forward<Arguments>(arguments)...);
  }

  Int wrap(Value value) { return {this, value}; }
  Int integer(int64_t number, unsigned bits = 32);
  Value real(float number);
  Value zero(Type type);
  Value bitcast(Value value, Type type);
  Value select(Value condition, Value chosen, Value otherwise);

  Type pointerType(unsigned space) { return LLVM::LLVMPointerType::get(getContext(), space); }
  Value advance(Value pointer, Value bytes);
  Value load(Type type, Value pointer, unsigned alignment);
  void store(Value value, Value pointer, unsigned alignment);

  /// One scalar stands for a vector of one.
  Value toVector(ArrayRef<Value> scalars);
  Values toScalars(Value vector);

  /// With a null `result`, these give a null value.
  Value intrinsic(const Twine& name, Type result, ValueRange arguments = {});
  /// It keeps its place among memory accesses and other assembly.
  Value assembly(const Twine& text, const Twine& constraints = "", ValueRange arguments = {},
                 Type result = {});

  /// A null condition holds.
  void when(Value condition, function_ref<void()> then);
  Values choose(Value condition, function_ref<Values()> then, function_ref<Values()> otherwise);
  Values loop(Int begin, Int end, ValueRange carried, function_ref<Values(Int, ValueRange)> body);
};

/// Adds a term to a condition that may be null.
inline void require(Value& condition, Int term) {
  condition = condition ? term & term.code->wrap(condition) : term;
}

}  // namespace longwave::compiler
