//! Names of modules, resources, instances and providers, spelt as Terraform spells them.

mod module;
mod parse;
mod provider;
mod resource;
mod target;

pub use module::{InstanceKey, ModuleInstance, ModulePath, ModuleStep};
pub use parse::AddressError;
pub use provider::{ProviderAddress, ProviderConfigAddress};
pub use resource::{
    ConfigResource, DeposedKey, InstanceAddress, Mode, ObjectAddress, Resource, ResourceAddress,
};
pub use target::Target;

/// An identifier or key: cheap to clone, and found in maps by `&str`.
pub type Name = std::sync::Arc<str>;

/// Implements `Serialize`, `Deserialize` and `Debug` through an address's text form.
macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    )*};
}

stored_as_text!(
    ModulePath,
    ModuleInstance,
    ConfigResource,
    ResourceAddress,
    InstanceAddress,
    ProviderAddress,
    ProviderConfigAddress,
    Target
);

#[cfg(test)]
mod tests;
