//! The ages, sizes, rates and budgets of settings, written alike in a flag and in `undrift.yaml`.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::reconcile::CallBudget;
use crate::server::ExternalUrl;
use crate::stack::{Period, PeriodError};

/// A [`Period`], or zero.
#[derive(Clone, Copy, PartialEq)]
pub struct Age(pub Duration);

/// A size in bytes.
#[derive(Clone, Copy, PartialEq)]
pub struct Size(pub u64);

/// A number of calls a second.
#[derive(Clone, Copy, PartialEq)]
pub struct Rate(pub f64);

/// A [`CallBudget`] as a setting.
#[derive(Clone, PartialEq)]
pub struct Budget(pub CallBudget);

#[derive(Debug, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a size such as 512MiB or 4GiB")]
    InvalidSize(String),
    #[error("{0:?} is not a number from 0.001 to 1000000")]
    InvalidRate(String),
}

impl FromStr for Age {
    type Err = PeriodError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if matches!(text, "0" | "0s") {
            return Ok(Self(Duration::ZERO));
        }
        let period: Period = text.parse()?;
        Ok(Self(period.0))
    }
}

impl FromStr for Size {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = match text.strip_prefix(number).unwrap_or_default().trim_end_matches('B') {
            "" => 1,
            "M" => 1_000_000,
            "G" => 1_000_000_000,
            "Mi" => 1 << 20,
            "Gi" => 1 << 30,
            _ => 0,
        };
        match number.trim().parse::<f64>().map(|count| count * f64::from(unit)) {
            Ok(bytes) if (1e6..1e15).contains(&bytes) => Ok(Self(bytes as u64)),
            _ => Err(QuantityError::InvalidSize(text.to_owned())),
        }
    }
}

impl FromStr for Rate {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let rate = text.parse().ok().filter(|rate| (1e-3..=1e6).contains(rate));
        rate.map(Self).ok_or_else(|| QuantityError::InvalidRate(text.to_owned()))
    }
}

impl FromStr for Budget {
    type Err = <CallBudget as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

/// Deserializes each type through its `FromStr`, so that the file takes the same text as the flag.
/// YAML may have read that text as a number.
macro_rules! deserialize_as_text {
    ($($kind:ty),*) => {$(
        impl<'de> Deserialize<'de> for $kind {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                match serde_yaml::Value::deserialize(from)? {
                    serde_yaml::Value::String(text) => text.parse(),
                    serde_yaml::Value::Number(number) => number.to_string().parse(),
                    _ => "".parse(),
                }
                .map_err(de::Error::custom)
            }
        }
    )*};
}
deserialize_as_text!(Age, Budget, ExternalUrl, Size, Rate);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_or_rate_that_cannot_be_meant_is_refused() {
        for size in ["", "512", "-1GiB", "4 giraffes", "NaN", "1e30G"] {
            assert!(size.parse::<Size>().is_err(), "{size}");
        }
        for rate in ["0", "-1", "NaN", "inf", "fast"] {
            assert!(rate.parse::<Rate>().is_err(), "{rate}");
        }
    }
}
