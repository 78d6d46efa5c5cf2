#include "lowering/Code.hpp"

#include <mlir/Dialect/SCF/IR/SCF.h>

namespace longwave::compiler {
namespace {

Value valueBeside(Int left, Int::Operand right) {
  if (right.value) return right.value;
  return left.code->integer(right.number, left.value.getType().getIntOrFloatBitWidth());
}

template <class Op>
Int combine(Int left, Int::Operand right) {
  return left.code->wrap(left.code->make<Op>(left.value, valueBeside(left, right)));
}

Int compare(LLVM::ICmpPredicate how, Int left, Int::Operand right) {
  return left.code->wrap(left.code->make<LLVM::ICmpOp>(how, left.value, valueBeside(left, right)));
}

}  // namespace

Int Int::operator+(Operand other) const { return combine<LLVM::AddOp>(*this, other); }
Int Int::operator-(Operand other) const { return combine<LLVM::SubOp>(*this, other); }
Int Int::operator*(Operand other) const { return combine<LLVM::MulOp>(*this, other); }
Int Int::operator/(Operand other) const { return combine<LLVM::UDivOp>(*this, other); }
Int Int::operator%(Operand other) const { return combine<LLVM::URemOp>(*this, other); }
Int Int::operator&(Operand other) const { return combine<LLVM::AndOp>(*this, other); }
Int Int::operator|(Operand other) const { return combine<LLVM::OrOp>(*this, other); }
Int Int::operator^(Operand other) const { return combine<LLVM::XOrOp>(*this, other); }
Int Int::operator<(Operand other) const { return compare(LLVM::ICmpPredicate::ult, *this, other); }
Int Int::operator>=(Operand other) const { return compare(LLVM::ICmpPredicate::uge, *this, other); }
Int Int::equals(Operand other) const { return compare(LLVM::ICmpPredicate::eq, *this, other); }
Int Int::atMost(Operand other) const { return combine<LLVM::UMinOp>(*this, other); }

Int Int::withBits(unsigned bits) const {
  const Type type = code->getIntegerType(bits);
  return code->wrap(bits > value.getType().getIntOrFloatBitWidth()
                        ? code->make<LLVM::ZExtOp>(type, value)
                        : code->make<LLVM::TruncOp>(type, value));
}

Int Code::integer(int64_t number, unsigned bits) {
  const Type type = getIntegerType(bits);
  return wrap(make<LLVM::ConstantOp>(type, getIntegerAttr(type, number)));
}

Value Code::real(float number) {
  return make<LLVM::ConstantOp>(getF32Type(), getF32FloatAttr(number));
}

Value Code::zero(Type type) { return make<LLVM::ZeroOp>(type); }

Value Code::bitcast(Value value, Type type) {
  return value.getType() == type ? value : make<LLVM::BitcastOp>(type, value);
}

Value Code::select(Value condition, Value chosen, Value otherwise) {
  return condition ? make<LLVM::SelectOp>(condition, chosen, otherwise) : chosen;
}

Value Code::advance(Value pointer, Value bytes) {
  return make<LLVM::GEPOp>(pointer.getType(), getI8Type(), pointer, ValueRange(bytes),
                           LLVM::GEPNoWrapFlags::inbounds);
}

Value Code::load(Type type, Value pointer, unsigned alignment) {
  return make<LLVM::LoadOp>(type, pointer, alignment);
}

void Code::store(Value value, Value pointer, unsigned alignment) {
  LLVM::StoreOp::create(*this, value, pointer, alignment);
}

Value Code::toVector(ArrayRef<Value> scalars) {
  if (scalars.size() == 1) return scalars.front();
  Value vector = make<LLVM::PoisonOp>(VectorType::get(std::ssize(scalars), scalars[0].getType()));
  for (const auto [index, scalar] : llvm::enumerate(scalars)) {
    vector = make<LLVM::InsertElementOp>(vector, scalar, integer(index).value);
  }
  return vector;
}

Values Code::toScalars(Value vector) {
  const auto type = dyn_cast<VectorType>(vector.getType());
  if (!type) return {vector};
  Values scalars;
  for (int index = 0; index < type.getNumElements(); ++index) {
    scalars.push_back(make<LLVM::ExtractElementOp>(vector, integer(index).value));
  }
  return scalars;
}

Value Code::intrinsic(const Twine& name, Type result, ValueRange arguments) {
  const StringAttr callee = getStringAttr("llvm." + name);
  if (result) return LLVM::CallIntrinsicOp::create(*this, result, callee, arguments)->getResult(0);
  LLVM::CallIntrinsicOp::create(*this, callee, arguments);
  return {};
}

Value Code::assembly(const Twine& text, const Twine& constraints, ValueRange arguments,
                     Type result) {
  const std::string given = constraints.str();
  auto op = LLVM::InlineAsmOp::create(
      *this, result ? TypeRange(ArrayRef(result)) : TypeRange(), arguments, text.str(),
      given + (given.empty() ? "" : ",") + "~{memory}", /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None, nullptr, nullptr);
  return op.getRes();
}

void Code::when(Value condition, function_ref<void()> then) {
  if (!condition) return then();
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  const InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  then();
}

Values Code::choose(Value condition, function_ref<Values()> then,
                    function_ref<Values()> otherwise) {
  if (!condition) return then();
  // The results' types are known only once a branch is made.
  Region branches[2];
  {
    const InsertionGuard guard(*this);
    createBlock(&branches[0]);
    scf::YieldOp::create(*this, then());
    createBlock(&branches[1]);
    scf::YieldOp::create(*this, otherwise());
  }
  const SmallVector<Type> types(branches[0].front().back().getOperandTypes());
  auto branch = scf::IfOp::create(*this, types, condition, /*addThenBlock=*/false,
                                  /*addElseBlock=*/false);
  branch.getThenRegion().takeBody(branches[0]);
  branch.getElseRegion().takeBody(branches[1]);
  return branch.getResults();
}

Values Code::loop(Int begin, Int end, ValueRange carried,
                  function_ref<Values(Int, ValueRange)> body) {
  auto op = scf::ForOp::create(*this, getLoc(), begin, end, integer(1), carried,
                               [](OpBuilder&, Location, Value, ValueRange) {});
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(*this, body(wrap(op.getInductionVar()), op.getRegionIterArgs()));
  return op.getResults();
}

}  // namespace longwave::compiler
