//! Gives the `aws_kms` key provider the credentials that this backend would find for its arguments.

use reqsign::aws::SharedConfig;

use super::WITHOUT_EFFECT;
use super::credentials::{self, Credentials};
use super::service::{self, Endpoint, Endpoints, Service};
use crate::backend::arguments::Arguments;
use crate::backend::{Result, identity};

pub async fn kms_service(arguments: &mut Arguments<'_>) -> Result<Service> {
    arguments.pass_over(WITHOUT_EFFECT);
    let web = service::web(arguments)?;
    let (around, profile_first) = credentials::surroundings(arguments)?;
    let context = identity::context(&around, &web);
    let profile = SharedConfig::new().load(&context).await.map_err(|e| arguments.error(e))?;
    let kms = Endpoint::of_kms(&mut arguments.clone(), &web, profile.endpoint_url())?;
    let Endpoints { sts, .. } = Endpoints::new(arguments, &web, profile.endpoint_url())?;
    Ok(kms.signed_by(&context, Credentials::new(arguments, profile_first, sts)?))
}
