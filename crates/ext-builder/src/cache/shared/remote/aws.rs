//! The keys, region and server for S3, from where AWS's own programs read them.

use std::collections::BTreeMap;

use configparser::ini::Ini;
use gpurig_host::{ByteSize, Environment, Error, Result, text, vars};
use object_store::aws::AmazonS3Builder;
use object_store::aws::AmazonS3ConfigKey::{
    self, AccessKeyId, ContainerCredentialsFullUri, ContainerCredentialsRelativeUri, Endpoint, Region,
    S3Endpoint, SecretAccessKey, SkipSignature, Token, WebIdentityTokenFile,
};

/// Each of these leads to keys without the instance's metadata address.
const LOGINS: [AmazonS3ConfigKey; 5] = [
    AccessKeyId,
    SecretAccessKey,
    WebIdentityTokenFile,
    ContainerCredentialsRelativeUri,
    ContainerCredentialsFullUri,
];

pub(super) fn builder(env: &Environment) -> Result<AmazonS3Builder> {
    let mut builder = super::settings(env, "AWS_")
        .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value));
    let has = |builder: &AmazonS3Builder, keys: &[AmazonS3ConfigKey]| {
        keys.iter().any(|key| builder.get_config_value(key).is_some())
    };
    // A variable beats the profile, whose keys count only as a set.
    let has_login = has(&builder, &LOGINS);
    for (name, value) in profile(env)? {
        match name.parse() {
            Ok(key @ (AccessKeyId | SecretAccessKey | Token)) if !has_login => {
                builder = builder.with_config(key, value)
            }
            Ok(key @ (Region | Endpoint)) if !has(&builder, &[key]) => {
                builder = builder.with_config(key, value)
            }
            _ => {}
        }
    }
    // The role of an instance is no use at another maker's server, which may well be open to all.
    let may_ask_instance = !has(&builder, &[Endpoint, S3Endpoint])
        && env.get(vars::AWS_EC2_METADATA_DISABLED).is_none_or(|value| !value.eq_ignore_ascii_case("true"));
    if !has(&builder, &LOGINS) && !may_ask_instance && env.get(vars::AWS_SKIP_SIGNATURE).is_none() {
        builder = builder.with_config(SkipSignature, "true");
    }
    Ok(builder)
}

fn profile(env: &Environment) -> Result<BTreeMap<String, String>> {
    let name = env.get(vars::AWS_PROFILE).unwrap_or("default".into());
    let in_config = if name == "default" { name.clone() } else { format!("profile {name}") };
    let mut settings = BTreeMap::new();
    for (variable, file, section) in [
        (vars::AWS_CONFIG_FILE, "config", &in_config),
        (vars::AWS_SHARED_CREDENTIALS_FILE, "credentials", &name),
    ] {
        let path = env.path(variable).or_else(|| Some(env.path("HOME")?.join(".aws").join(file)));
        let Some(path) = path.filter(|path| path.is_file()) else { continue };
        // The parser's own words could quote a key.
        let unreadable = |_| Error::input(format!("{} is no INI file", path.display()), "correct it");
        let sections = Ini::new_cs().read(text::read(&path, ByteSize::mib(1))?).map_err(unreadable)?;
        let pairs = sections.get(section).into_iter().flatten();
        settings.extend(pairs.filter_map(|(key, value)| Some((key.to_lowercase(), value.clone()?))));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use gpurig_host::fs;

    use super::*;

    fn chosen(variables: &[(&str, &str)]) -> [String; 4] {
        let home = tempfile::tempdir().unwrap();
        let credentials = "\u{feff}[lab]\r\naws_access_key_id = lab \r\n\r\naws_secret_access_key=a/b+c=\r\n";
        fs::write(&home.path().join(".aws/credentials"), credentials).unwrap();
        fs::write(&home.path().join(".aws/config"), "[profile lab]\nregion = north\n").unwrap();
        let mut env = Environment::empty("/");
        env.set("HOME", home.path());
        variables.iter().for_each(|(name, value)| _ = env.set(name, value));
        let builder = builder(&env).unwrap();
        [AccessKeyId, SecretAccessKey, Region, SkipSignature]
            .map(|key| builder.get_config_value(&key).unwrap_or_default())
    }

    #[test]
    fn variables_beat_the_profile() {
        assert_eq!(chosen(&[("AWS_PROFILE", "lab")]), ["lab", "a/b+c=", "north", "false"]);
        let own = [("AWS_PROFILE", "lab"), ("AWS_ACCESS_KEY_ID", "own"), ("AWS_DEFAULT_REGION", "south")];
        assert_eq!(chosen(&own), ["own", "", "south", "false"]);
    }

    #[test]
    fn without_keys_only_aws_itself_is_worth_the_instances_role() {
        assert_eq!(chosen(&[])[3], "false");
        assert_eq!(chosen(&[("AWS_ENDPOINT_URL", "http://a.test")])[3], "true");
        assert_eq!(chosen(&[("AWS_EC2_METADATA_DISABLED", "True")])[3], "true");
    }
}
