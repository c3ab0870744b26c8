//! Gives the `aws_kms` key provider the credentials that this backend would find for its arguments.

use super::credentials::Credentials;
use super::service::{self, Endpoint, Endpoints, Service};
use super::{WITHOUT_EFFECT, with_profile};
use crate::backend::arguments::Arguments;
use crate::backend::{Result, identity};

/// Refuses any argument that is left.
pub async fn kms_service(mut arguments: Arguments<'_>) -> Result<Service> {
    arguments.pass_over(WITHOUT_EFFECT);
    let (around, profile_first) = with_profile(&mut arguments).await?;
    let mut arguments = arguments;
    arguments.around = &around;
    let web = service::web(&mut arguments)?;
    let for_all = around.env.get("AWS_ENDPOINT_URL");
    let kms = Endpoint::of_kms(&mut arguments.clone(), &web, for_all)?;
    let Endpoints { sts, .. } = Endpoints::new(&mut arguments, &web, for_all)?;
    let credentials = Credentials::new(&mut arguments, profile_first, sts)?;
    arguments.finish()?;
    Ok(kms.signed_by(&identity::context(&around, &web), credentials))
}
