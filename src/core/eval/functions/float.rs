//! Powers of machine floats, rounded at the same points as in Terraform on x86-64.
//!
//! `f64::powf` is more accurate, but a last digit that differs from the state's would be a change.

use std::f64::consts::LOG2_E;

pub fn power(base: f64, exponent: f64) -> f64 {
    let size = exponent.abs();
    if base == 0.0
        || !base.is_finite()
        || size >= 2f64.powi(63)
        || (base < 0.0 && size.fract() != 0.0)
    {
        return base.powf(exponent);
    }
    if size == 0.5 {
        return if exponent < 0.0 { base.sqrt().recip() } else { base.sqrt() };
    }
    let whole = if size.fract() > 0.5 { size.ceil() } else { size.floor() };
    // Squaring and multiplying, with the powers of two kept apart so that nothing overflows early.
    let mut product =
        if size == whole { 1.0 } else { exponential((size - whole) * libm::log(base)) };
    let mut scale = 0;
    let (mut square, mut square_scale) = libm::frexp(base);
    let mut bits = whole as u64;
    while bits != 0 {
        if square_scale.abs() > 4096 {
            scale += square_scale;
            break;
        }
        if bits & 1 == 1 {
            product *= square;
            scale += square_scale;
        }
        let (fraction, shift) = libm::frexp(square * square);
        (square, square_scale) = (fraction, 2 * square_scale + shift);
        bits >>= 1;
    }
    if exponent < 0.0 { libm::ldexp(product.recip(), -scale) } else { libm::ldexp(product, scale) }
}

/// A Taylor series on a sixteenth of what remains after taking out powers of two.
fn exponential(x: f64) -> f64 {
    const LN_2_HIGH: f64 = 0.693_147_180_559_663;
    const LN_2_LOW: f64 = 2.823_529_056_303_157_7e-13;
    let twos = (x * LOG2_E).round_ties_even();
    let small = (-twos).mul_add(LN_2_LOW, (-twos).mul_add(LN_2_HIGH, x)) / 16.0;
    let factorials = [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0];
    let series = factorials.iter().fold(1.0 / 40320.0, |sum: f64, n| sum.mul_add(small, 1.0 / n));
    let less_one = (0..3).fold(small * series, |y, _| y * (y + 2.0));
    libm::ldexp(less_one.mul_add(less_one + 2.0, 1.0), twos as i32)
}
