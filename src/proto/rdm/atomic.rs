//! The operations of fi_atomic(3) that ofi_rxm has, carried out on bytes.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::ops::{Add, Mul};

/// The family of calls that an operation came by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Write,
    Fetch,
    Compare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Op {
    Min,
    Max,
    Sum,
    Product,
    Or,
    And,
    BitOr,
    BitAnd,
    Xor,
    BitXor,
    Read,
    Write,
    SwapEq,
    SwapNe,
    SwapLe,
    SwapLt,
    SwapGe,
    SwapGt,
    SwapMasked,
}

/// In the order of `enum fi_op`.
const OPS: [Op; 19] = {
    use Op::*;
    [
        Min, Max, Sum, Product, Or, And, BitOr, BitAnd, Xor, BitXor, Read, Write, SwapEq, SwapNe,
        SwapLe, SwapLt, SwapGe, SwapGt, SwapMasked,
    ]
};

#[derive(Debug)]
struct Datatype {
    size: usize,
    has_bits: bool,
    has_order: bool,
    apply: fn(Op, &mut [u8], &[u8], &[u8]),
}

const fn datatype<T: Number>(has_bits: bool, has_order: bool) -> Datatype {
    Datatype { size: T::SIZE, has_bits, has_order, apply: apply::<T> }
}

/// In the order of `enum fi_datatype`. ofi_rxm has none that is longer than 8 bytes, and crashes if
/// a peer sends it one.
static DATATYPES: &[Datatype] = &[
    datatype::<i8>(true, true),
    datatype::<u8>(true, true),
    datatype::<i16>(true, true),
    datatype::<u16>(true, true),
    datatype::<i32>(true, true),
    datatype::<u32>(true, true),
    datatype::<i64>(true, true),
    datatype::<u64>(true, true),
    datatype::<f32>(false, true),
    datatype::<f64>(false, true),
    datatype::<Complex>(false, false),
];

/// An operation and a datatype that go together.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    op: Op,
    datatype: &'static Datatype,
}

impl Atomic {
    pub fn new(class: Class, datatype: u32, op: u32) -> Option<Self> {
        use Op::*;
        let (datatype, op) = (DATATYPES.get(datatype as usize)?, *OPS.get(op as usize)?);
        let suits_class = match op {
            Read => class == Class::Fetch,
            SwapEq | SwapNe | SwapLe | SwapLt | SwapGe | SwapGt | SwapMasked => {
                class == Class::Compare
            }
            _ => class != Class::Compare,
        };
        let suits_datatype = match op {
            BitOr | BitAnd | BitXor | SwapMasked => datatype.has_bits,
            Min | Max | SwapLe | SwapLt | SwapGe | SwapGt => datatype.has_order,
            _ => true,
        };
        (suits_class && suits_datatype).then_some(Self { op, datatype })
    }

    /// The bytes of one element.
    pub fn size(self) -> usize {
        self.datatype.size
    }

    /// False for `FI_ATOMIC_READ`, which also writes nothing.
    pub fn has_operand(self) -> bool {
        self.op != Op::Read
    }

    /// Updates each whole element of `target` for which there is an operand and, if the operation
    /// takes one, a value in `compare`. Nothing need be aligned.
    pub fn apply(self, target: &mut [u8], operand: &[u8], compare: &[u8]) {
        (self.datatype.apply)(self.op, target, operand, compare);
    }
}

fn apply<T: Number>(op: Op, targets: &mut [u8], operands: &[u8], compares: &[u8]) {
    let mut compares = compares.chunks_exact(T::SIZE);
    for (target, operand) in targets.chunks_exact_mut(T::SIZE).zip(operands.chunks_exact(T::SIZE)) {
        let (old, new, compare) = (T::read(target), T::read(operand), compares.next());
        let truth = |value: T| value.order(T::of(false)) != Some(Equal);
        let mut bitwise = |combine: &dyn Fn(usize, u8, u8) -> u8| {
            (0..T::SIZE).for_each(|at| target[at] = combine(at, target[at], operand[at]));
        };
        match (op, compare) {
            (Op::Sum, _) => old.sum(new).write(target),
            (Op::Product, _) => old.product(new).write(target),
            (Op::Or, _) => T::of(truth(old) || truth(new)).write(target),
            (Op::And, _) => T::of(truth(old) && truth(new)).write(target),
            (Op::Xor, _) => T::of(truth(old) != truth(new)).write(target),
            (Op::BitOr, _) => bitwise(&|_, old, new| old | new),
            (Op::BitAnd, _) => bitwise(&|_, old, new| old & new),
            (Op::BitXor, _) => bitwise(&|_, old, new| old ^ new),
            (Op::SwapMasked, Some(mask)) => {
                bitwise(&|at, old, new| new & mask[at] | old & !mask[at])
            }
            _ if replaces(op, old, new, compare.map(T::read)) => target.copy_from_slice(operand),
            _ => {}
        }
    }
}

/// Whether an operation that leaves either the old value or the operand leaves the operand.
fn replaces<T: Number>(op: Op, old: T, new: T, compare: Option<T>) -> bool {
    match (op, compare.map(|compare| compare.order(old))) {
        (Op::Write, _) => true,
        (Op::Min, _) => new.order(old) == Some(Less),
        (Op::Max, _) => new.order(old) == Some(Greater),
        (Op::SwapNe, Some(order)) => order != Some(Equal),
        (Op::SwapEq, Some(Some(order))) => order.is_eq(),
        (Op::SwapLe, Some(Some(order))) => order.is_le(),
        (Op::SwapLt, Some(Some(order))) => order.is_lt(),
        (Op::SwapGe, Some(Some(order))) => order.is_ge(),
        (Op::SwapGt, Some(Some(order))) => order.is_gt(),
        _ => false,
    }
}

/// A C arithmetic type. The slices are [`Self::SIZE`] bytes long.
trait Number: Copy {
    const SIZE: usize;

    fn read(bytes: &[u8]) -> Self;
    fn write(self, bytes: &mut [u8]);
    fn of(truth: bool) -> Self;
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    /// `None` for values that differ and have no order.
    fn order(self, other: Self) -> Option<Ordering>;
}

macro_rules! native_numbers {
    ($sum:ident, $product:ident: $($number:ty)+) => {$(
        impl Number for $number {
            const SIZE: usize = size_of::<Self>();

            fn read(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(bytes.try_into().unwrap_or_default())
            }
            fn write(self, bytes: &mut [u8]) {
                bytes.copy_from_slice(&self.to_ne_bytes());
            }
            fn of(truth: bool) -> Self {
                truth.into()
            }
            fn sum(self, other: Self) -> Self {
                self.$sum(other)
            }
            fn product(self, other: Self) -> Self {
                self.$product(other)
            }
            fn order(self, other: Self) -> Option<Ordering> {
                self.partial_cmp(&other)
            }
        }
    )+};
}

native_numbers!(wrapping_add, wrapping_mul: i8 u8 i16 u16 i32 u32 i64 u64);
native_numbers!(add, mul: f32 f64);

/// The real part, then the imaginary.
#[derive(Clone, Copy, PartialEq)]
struct Complex(f32, f32);

impl Number for Complex {
    const SIZE: usize = 8;

    fn read(bytes: &[u8]) -> Self {
        Self(f32::read(&bytes[..4]), f32::read(&bytes[4..]))
    }
    fn write(self, bytes: &mut [u8]) {
        self.0.write(&mut bytes[..4]);
        self.1.write(&mut bytes[4..]);
    }
    fn of(truth: bool) -> Self {
        Self(truth.into(), 0.0)
    }
    fn sum(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
    fn product(self, Self(real, imaginary): Self) -> Self {
        Self(self.0 * real - self.1 * imaginary, self.0 * imaginary + self.1 * real)
    }
    fn order(self, other: Self) -> Option<Ordering> {
        (self == other).then_some(Equal)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    use super::*;

    fn run<T: IntoBytes + FromBytes + Immutable>(datatype: u32, op: Op, values: [T; 3]) -> T {
        let [mut target, operand, compare] = values;
        let atomic = |class| Atomic::new(class, datatype, op as u32);
        let atomic = atomic(Class::Fetch).or(atomic(Class::Compare)).unwrap();
        atomic.apply(target.as_mut_bytes(), operand.as_bytes(), compare.as_bytes());
        target
    }

    #[test]
    fn the_table_is_rxms() {
        let count = |class| (0..1024).filter_map(|n| Atomic::new(class, n / 32, n % 32)).count();
        // Integers, then reals, then complex numbers.
        assert_eq!(count(Class::Write), 8 * 11 + 2 * 8 + 6);
        assert_eq!(count(Class::Fetch), 8 * 12 + 2 * 9 + 7);
        assert_eq!(count(Class::Compare), 8 * 7 + 2 * 6 + 2);
    }

    #[test]
    fn each_operation_on_three_elements() {
        let values = [[-6_i8, 0, 100], [3, 5, 100], [-6, 1, 6]];
        let expected = [
            [-6, 0, 100],
            [3, 5, 100],
            [-3, 5, -56],
            [-18, 0, 16],
            [1, 1, 1],
            [1, 0, 1],
            [-5, 5, 100],
            [2, 0, 100],
            [0, 1, 0],
            [-7, 5, 0],
            [-6, 0, 100],
            [3, 5, 100],
        ];
        assert_eq!(std::array::from_fn(|op| run(0, OPS[op], values)), expected);
        let values = [[5_i8, 5, 5], [9, 9, 9], [4, 5, 6]];
        let expected =
            [[5, 9, 5], [9, 5, 9], [9, 9, 5], [9, 5, 5], [5, 9, 9], [5, 5, 9], [1, 1, 1]];
        assert_eq!(std::array::from_fn(|op| run(0, OPS[12 + op], values)), expected);
        assert_eq!(run(1, Op::Min, [250_u8, 3, 0]), 3);
    }

    #[test]
    fn reals_and_complex_numbers_follow_c() {
        assert_eq!(run(9, Op::SwapEq, [0.0, 7.0, -0.0_f64]), 7.0);
        assert_eq!(run(9, Op::SwapNe, [f64::NAN, 7.0, f64::NAN]), 7.0);
        assert_eq!(run(8, Op::Max, [1.0, f32::NAN, 0.0]), 1.0);
        assert_eq!(run(10, Op::Product, [[1.0, 2.0], [3.0, 4.0], [0.0_f32; 2]]), [-5.0, 10.0]);
        assert_eq!(run(10, Op::And, [[0.0, 2.0], [3.0, 0.0], [0.0_f32; 2]]), [1.0, 0.0]);
    }
}
