//! The numbers in a schema that llguidance's arithmetic cannot hold.

use serde_json::{Map, Value};

/// The most multiples up to a bound for which a float's error stays far below [`TOLERANCE`].
const MOST_STEPS: f64 = 1e9;
const TOLERANCE: f64 = 1e-6;

/// Whether a value holds an integer that llguidance would round, as it reads numbers as floats.
pub(super) fn has_long_integer(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_i128().is_some_and(|n| n as f64 as i128 != n),
        Value::Array(items) => items.iter().any(has_long_integer),
        Value::Object(members) => members.values().any(has_long_integer),
        _ => false,
    }
}

/// Whether a `multipleOf` would overflow the lexer, which keeps a remainder and a digit in 32 bits.
pub(super) fn is_long_divisor(value: &Value) -> bool {
    let (digits, scale) = decimal(value);
    10.0 * digits + 9.0 * scale > f64::from(u32::MAX)
}

/// A number as an integer and the power of ten that divides it: 0.25 is 25 and 100.
fn decimal(value: &Value) -> (f64, f64) {
    let (mut digits, mut scale) = (value.as_f64().unwrap_or(0.0).abs(), 1.0);
    while digits.fract() != 0.0 {
        (digits, scale) = (digits * 10.0, scale * 10.0);
    }
    (digits, scale)
}

/// Moves each bound inwards to the nearest multiple of a fractional `multipleOf`. Without this,
/// llguidance finds no multiple of 0.1 near a maximum of 0.35: the bound accepts only `0.30`, and
/// the divisor only `0.3`.
pub(super) fn align_bounds(schema: &mut Map<String, Value>) {
    let Some((digits, scale)) = schema
        .get("multipleOf")
        .filter(|it| is_fraction(it))
        .map(decimal)
    else {
        return;
    };
    for (plain, exclusive, sign) in [
        ("maximum", "exclusiveMaximum", 1.0),
        ("minimum", "exclusiveMinimum", -1.0),
    ] {
        let bound = match (schema.get(plain), schema.get(exclusive)) {
            (Some(bound), None) | (None, Some(bound)) => bound.as_f64(),
            _ => None,
        };
        if let Some(steps) = bound.map(|bound| sign * bound * scale / digits)
            && steps.abs() < MOST_STEPS
            && (steps - steps.round()).abs() > TOLERANCE
        {
            schema.shift_remove(exclusive);
            // Adding zero turns -0 into 0.
            let multiple = sign * steps.floor() * digits / scale + 0.0;
            schema.insert(plain.into(), multiple.into());
        }
    }
    // The bounds are multiples, and llguidance's floats could miss the only one.
    if let [Some(least), Some(most)] =
        ["minimum", "maximum"].map(|name| schema.get(name).and_then(Value::as_f64))
        && least == most
        && (least * scale / digits).abs() < MOST_STEPS
    {
        schema.shift_remove("multipleOf");
    }
}

/// Whether a number is not whole. llguidance can miss the multiples of such a number, in a range or
/// among listed values.
pub(super) fn is_fraction(value: &Value) -> bool {
    value.as_f64().is_some_and(|number| number.fract() != 0.0)
}

/// Whether an upper bound is too large for the lexer to count to, or for any answer to reach.
pub(super) fn is_out_of_reach(bound: &Value) -> bool {
    bound.as_f64().is_some_and(|it| it >= f64::from(i32::MAX))
}
