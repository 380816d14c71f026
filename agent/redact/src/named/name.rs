//! How surely a name means a secret, and so which of its values are taken for one.

use crate::looks::{
    is_among, is_location, is_placeholder, is_plain, is_random, mentions_a_secret, mixes_letters_and_digits,
    words,
};
use crate::text::{run_back, strip_prefix_in_any_case, tail};

/// Before `key` or `token`, these make a secret.
const SECRET_QUALIFIERS: &str = "api access secret private priv account signing sign license licence master encryption
    client app application auth subscription shared functions admin service storage consumer webhook deploy refresh
    bearer security bot personal oauth jwt session openai anthropic gemini stripe github gitlab
    slack hmac aes preshared";
/// Before `key`, `token` or `pass`, these make no secret.
const PLAIN_QUALIFIERS: &str = "public pub publishable primary foreign sort partition cache idempotency row object s3
    page next continuation pagination sync cancellation max pad eos bos unk sep cls mask start end stop first second
    last proxy fastcgi uwsgi grpc render";
const PASSWORD_QUALIFIERS: &str =
    "db database admin user root smtp mail email ftp ssh mysql pg postgres redis mongo
    auth login ldap bind store key require wifi sudo become default my";
/// After a secret's name, these change nothing.
const NEUTRAL_ENDINGS: &str =
    "base data value val str string text plain plaintext raw b64 base64 hex encoded prod
    production dev staging test live old new confirmation hash phrase";
/// After a secret's name, these make the name of something else.
const DESCRIBING_ENDINGS: &str = "id ids name names file files path dir url uri endpoint type kind length len size
    count limit field label prompt header prefix suffix ref arn env var policy format pattern regex expiry expires
    expiration ttl timeout at version algorithm alg method mode error usage index stdin provider server host scheme
    fingerprint user username class";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// Such as `key`. Only a value that looks random is a secret.
    Possible,
    /// Such as `token`. A value is a secret unless it is a plain word, name or number.
    Likely,
    /// Such as `password`. Every literal value is a secret.
    Sure,
}

/// What a value of this name holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// It may have spaces.
    Password,
    Token,
    /// A scheme such as `Basic`, and then credentials.
    Authorization,
    Cookies,
}

#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    pub text: &'a str,
    pub certainty: Certainty,
    pub holds: Holds,
}

impl<'a> Name<'a> {
    /// `None` if `text` names no secret. The last word `before` it counts too, as in "API key".
    pub fn new(before: &str, text: &'a str) -> Option<Self> {
        let mut previous =
            before.strip_suffix(' ').map_or("", |it| run_back(tail(it), |byte| byte.is_ascii_alphabetic()));
        let is_constant = !text.contains(char::is_lowercase) && text.contains('_');
        let mut found = None;
        let mut ending = "";
        for word in words(text) {
            let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
            if let Some(meaning) = meaning(previous, stem, is_constant) {
                found = Some(meaning);
                ending = "";
            } else if found.is_some() && stem.len() > 1 && !is_among(word, NEUTRAL_ENDINGS) {
                ending = word;
            }
            previous = word;
        }
        let (certainty, holds) = found?;
        let name = Self { text, certainty, holds };
        match ending {
            // The working directory.
            _ if matches!(text, "PWD" | "OLDPWD") && !before.ends_with(';') => {
                Some(name.at_most(Certainty::Likely))
            }
            "" => Some(name),
            _ if is_among(ending, DESCRIBING_ENDINGS) => None,
            _ if certainty == Certainty::Sure => {
                Some(Self { certainty: Certainty::Likely, holds: Holds::Token, text })
            }
            _ => Some(name.at_most(Certainty::Possible)),
        }
    }

    pub fn at_most(self, certainty: Certainty) -> Self {
        Self { certainty: self.certainty.min(certainty), ..self }
    }

    /// As a variable of the environment, a flag or a query's parameter, where no parser's token is meant.
    pub fn as_setting(self) -> Self {
        let is_exact = ["TOKEN", "_KEY", "token"].iter().any(|ending| self.text.ends_with(ending));
        if is_exact && self.certainty == Certainty::Likely {
            Self { certainty: Certainty::Sure, ..self }
        } else {
            self
        }
    }

    /// As a parameter of a URL's query, where `key` and `sig` rarely mean anything else.
    pub fn as_parameter(self) -> Self {
        Self { certainty: self.certainty.max(Certainty::Likely), ..self }.as_setting()
    }

    pub fn is_flag(self) -> bool {
        self.text.starts_with('-')
    }

    /// Judges a value that is known to be literal, such as a quoted one.
    pub fn is_secret(self, value: &str) -> bool {
        let value = if self.holds == Holds::Authorization { without_scheme(value) } else { value };
        let is_location = is_location(value) && (self.holds != Holds::Password || is_plain(value));
        if is_placeholder(value) || is_location || self.is_echoed_by(value) {
            return false;
        }
        match (self.holds, self.certainty) {
            (Holds::Cookies, _) => value
                .split_once('=')
                .map_or(is_random(value), |(name, first)| !name.contains(' ') && !is_placeholder(first)),
            (_, Certainty::Sure) => !is_among(value, "str string none null true false"),
            (_, Certainty::Likely) => {
                let is_long_word = value.len() >= 12 && value.bytes().all(|byte| byte.is_ascii_lowercase());
                let is_odd = || {
                    !is_plain(value)
                        || is_long_word
                        || value.len() > 8 && value.to_ascii_lowercase().contains("secret")
                };
                value.len() >= 6 && !value.contains(' ') && is_odd()
            }
            (_, Certainty::Possible) => is_random(value),
        }
    }

    /// Whether `value` only names a secret again, as in `API_KEY = "api_key"` or `"YOUR_TOKEN"`.
    fn is_echoed_by(self, value: &str) -> bool {
        let is_own = |word: &str| words(self.text).any(|own| own.eq_ignore_ascii_case(word));
        let is_variable = || value.contains('_') && !value.contains(char::is_lowercase);
        let is_hint = || words(value).next().is_some_and(|first| is_among(first, "your enter the invalid"));
        words(value).nth(1).is_some()
            && mentions_a_secret(value)
            && !mixes_letters_and_digits(value)
            && (words(value).all(is_own) || is_variable() || is_hint())
    }
}

/// What follows `Basic`, `Bearer` or the like. A scheme alone leaves nothing.
pub fn without_scheme(value: &str) -> &str {
    let (scheme, rest) = value.split_once(' ').unwrap_or((value, ""));
    let schemes = "basic bearer token digest negotiate ntlm oauth apikey api-key key bot ssws splunk aws aws4-hmac-sha256";
    let is_other =
        scheme.bytes().all(|byte| byte.is_ascii_alphabetic()) && !rest.contains(' ') && !is_plain(rest);
    if is_among(scheme, schemes) || is_other { rest.trim_start() } else { value }
}

/// What `word` means after `previous`. `is_constant` says that they are part of a name such as `STRIPE_KEY`.
fn meaning(previous: &str, word: &str, is_constant: bool) -> Option<(Certainty, Holds)> {
    use Certainty::*;
    let singular = word.strip_suffix(['s', 'S']).filter(|stem| !stem.ends_with(['s', 'S'])).unwrap_or(word);
    // A qualifier may be joined to its word, as in `apikey`.
    let qualifier_of = |ending: &str| {
        let (joined, rest) = singular.split_at_checked(singular.len().checked_sub(ending.len())?)?;
        strip_prefix_in_any_case(rest, ending).map(|_| if joined.is_empty() { previous } else { joined })
    };
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| qualifier_of(ending).is_some());

    let (certainty, holds) =
        if ends_with(&["password", "passwd", "passphrase", "passcode", "passwort", "pwd", "pswd"]) {
            (Sure, Holds::Password)
        } else if ends_with(&["secret", "psk"]) {
            (Sure, Holds::Token)
        } else if let Some(qualifier) = qualifier_of("key").or_else(|| qualifier_of("token")) {
            match qualifier {
                _ if is_among(qualifier, SECRET_QUALIFIERS) => (Sure, Holds::Token),
                _ if is_among(qualifier, PLAIN_QUALIFIERS) => return None,
                _ if is_constant || singular == word && ends_with(&["token"]) => (Likely, Holds::Token),
                _ => (Possible, Holds::Token),
            }
        } else if let Some(qualifier) = qualifier_of("pass").or_else(|| qualifier_of("pw")) {
            let is_alone = is_among(word, "pass pw");
            match qualifier {
                _ if is_among(qualifier, PASSWORD_QUALIFIERS) => (Sure, Holds::Password),
                _ if !is_alone || is_among(qualifier, PLAIN_QUALIFIERS) => return None,
                _ if is_constant || qualifier.is_empty() => (Sure, Holds::Password),
                _ => (Likely, Holds::Password),
            }
        } else if ends_with(&["authorization"]) {
            (Sure, Holds::Authorization)
        } else if ends_with(&["cookie"]) {
            return Some((Likely, Holds::Cookies));
        } else if ends_with(&["auth"]) {
            (Likely, Holds::Authorization)
        } else if ends_with(&["credential", "sessid", "bearer"]) || singular.eq_ignore_ascii_case("cred") {
            (Likely, Holds::Token)
        } else if word.eq_ignore_ascii_case("identified") {
            (Likely, Holds::Password)
        } else if ["signature", "sig", "salt", "pat"].iter().any(|known| known.eq_ignore_ascii_case(word)) {
            (if previous.eq_ignore_ascii_case("amz") { Sure } else { Possible }, Holds::Token)
        } else {
            return None;
        };
    Some((if singular == word { certainty } else { certainty.min(Likely) }, holds))
}
