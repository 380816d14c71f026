//! Secrets go whole, and nothing else goes with them.

use overhear_redact::Redactor;
use serde_json::json;

use crate::redact;

/// One case a line. `«…»` marks what must go, and `⏎` a line break.
const CASES: &str = r##"
DB_PASSWORD=«ab&Xy12»
PASSWORD=«Summer;Xy12»⏎PORT=5432
PASSWORD=«a,b)c"d#e;»
PASSWORD=«two words»
DB_PASS=«letmein»
DB_PASSWORD=«postgres» # the default
DB_PASSWORD_REPLICA=«Xy12ab»
MYSQL_PWD=«$ecr3t»
AZURE_OPENAI_KEY=«0123456789abcdef0123456789abcdef»
SECRET_KEY_BASE=«abcXy12»
GITHUB_TOKEN=«abcXy12»
SLACK_TOKEN=«letmein»
PASSWORD=«ab1\»⏎A=1
config.yml:12:password: «letmein»
ENV["API_KEY"] ||= "«abc»"
auth: { user: 'bob', pass: '«letmein»' }
#define WIFI_PASSWORD "«letmein»"
curl_easy_setopt(curl, CURLOPT_PASSWORD, "«hunter2»");
new NetworkCredential("bob", "«hunter2»");
curl -u «bob:"two words"» https://example.com
Send Authorization: «Bearer abcdef» with each call
The password for the admin user is «hunter2» now
{"token": "«my-secret-value»"}
DB_PASSWORD=«ab</Xy12»
DB_PASSWORD=«/ab/Xy12»
Here it is,⏎DB_PASS=«pass»
- "DB_PASSWORD=«two words»"
PASSWORD="«one⏎two»"⏎A="b"
password: «ab::Xy12»
password: «my dog is Xy12»
the password: «pässwörd» fails
password:⏎  «hunter2»⏎user: bob
api_keys:⏎  «- abcXy12⏎  - defXy12»⏎user: bob
password = "«ab»" + "«cd»"
password = (⏎    "«abc»"⏎)
map.put("password", "«letmein»");
smtp.login(user, "«letmein»")
aws_session_token=«abc»
tool --password \⏎  «letmein»
curl -H "Cookie: «a=1; b=2»" https://example.com
Authorization:«Custom abXy12»
https://example.com/?key=«abcXy12»&q=1
{"password": {"value": "«abc»"}}
{"source": ["-----BEGIN PRIVATE KEY-----\n", "«MIIEvQ»", "-----END PRIVATE KEY-----"]}
export API_KEY="«ab cd\"ef»"
PGPASSWORD=«hunter2» psql -h db
docker run -e POSTGRES_PASSWORD=«postgres» -p 5432:5432 postgres
ENV DB_PASSWORD «letmein»
DB_URL=${DB_PASSWORD:-«letmein»}
    12→DB_PASSWORD=«ab;cd»
password: «päXy12»
password: «correct horse battery staple»
db:⏎  password: «Summer»⏎  user: app
  POSTGRES_PASSWORD: «postgres»
password: '«it''s»'
private_key: |⏎  «abc⏎  def»⏎next: 1
password = «changeme»
spring.datasource.password=«root»
[db]⏎password = "«two words»"
password = """«one⏎two»"""
os.environ["API_KEY"] = "«abc»"
password: str = "«abc»"
api_key: SecretStr = SecretStr("«abc»")
connect(host="db", password='«abc»', port=1)
os.getenv("DB_PASSWORD", "«letmein»")
requests.get(url, auth=("admin", "«Xy12ab»"))
if password == "«letmein»":
const apiKey = process.env.API_KEY || '«abcXy12»';
const config = { user: 'app', password: `«abc»` };
'password' => '«abc»',
define('DB_PASSWORD', '«letmein»');
$password = "«abc»";
:password => "«abc»"
password := "«abc»"
var apiKey string = "«abc»"
jwtSecret = []byte("«abc»")
const API_KEY: &'static str = "«abc»";
char password[] = "«abc»";
config.setPassword("«letmein»");
variable "db_password" {⏎  default = "«abc»"⏎}
<password>«a b&amp;c»</password>
<wsse:Password Type="text">«abc»</wsse:Password>
<password><![CDATA[«a<b»]]></password>
<add key="ApiKey" value="«abc»" />
<entry key="password">«abc»</entry>
<key>password</key>⏎<string>«abc»</string>
<user name="a" password="«abc»"/>
tool --password «letmein» --user bob
tool --api-key=«abc» -v
tool --token '«abcXy12»'
java -Ddb.password=«abc» -jar app.jar
curl -s -u «a:letmein» https://example.com
curl https://example.com \⏎  --user "«a:two words»"
curl -H "X-Api-Key: «abcdef»" -b '«sid=1; b=2»' https://example.com
mysql -u root -p«letmein» shop
sshpass -p «letmein» ssh -p 2222 host
redis-cli -a «letmein» ping
docker login -u bob -p «letmein» registry.example.com
run(["tool", "--password", "«letmein»"])
env:⏎- name: DB_PASSWORD⏎  value: «letmein»⏎- name: PORT⏎  value: "5432"
    client-key-data: «TFMwdExTMUNSVWRKVGlC»
data:⏎  url: «cG9zdGdyZXM=»⏎  blob: |⏎    «abc»⏎kind: Secret⏎---⏎kind: ConfigMap⏎data:⏎  a: b
Cookie: «sid=abc; theme=dark»⏎Host: example.com
< set-cookie: «sid=abc; Path=/»
Authorization: «Basic YTpi»
Authorization: «Digest username="a", response="abc"»
curl -H 'Authorization: «Bearer abcdef»' https://example.com
send bearer «abcdefXy12» to it
https://example.com/a?X-Amz-Date=20240101&X-Amz-Signature=«abc123»&b=1
https://example.com/a?sv=1&sig=«aB3dE6gH9jK2mN5p%3D»
https://example.com/a?user=a&password=«ab&Xy12»&b=1
postgres://«u:ab/Xy12»@db/shop
postgres://«u:12/ab»@db:5432/shop
postgres://«app:p@ss#1»@db.internal/x
redis://«:letmein»@cache:6379
root:«letmein»@tcp(db:3306)/shop
jdbc:oracle:thin:«scott/tiger»@db:1521:orcl
Server=db;User Id=sa;Password=«ab;Xy12»;Encrypt=true
Driver=x;Pwd=«{ab;c=1}»;Uid=a
host=db password=«letmein» dbname=shop
db:5432:shop:app:«letmein»
machine example.com login bob password «letmein»
machine example.com⏎  login bob⏎  password «letmein»
//registry.example.com/:_authToken=«abcdef»
requirepass «letmein»
CREATE USER bob WITH PASSWORD '«abc»';
CREATE USER bob IDENTIFIED BY '«abc»';
My password is «hunter2» and it fails
Here is the API key: «abcXy12» thanks
**Password:** «hunter2»
log: {\"password\": \"«a\\\"b»\", \"user\": \"bob\"}
log: "A=1\nDB_PASSWORD=«ab&c»\nB=2"
{'name': 'API_KEY', 'value': '«abc»'}
{"apiKey":"«x»", "n": 1.50}
{"pass\u0077ord": "«x»"}
{"env": [{"name": "DB_PASSWORD", "value": "«abc»"}, {"name": "A", "value": "b"}]}
{"ParameterKey": "DbPassword", "ParameterValue": "«abc»"}
{"args": ["curl", "-u", "«a:b»", "--password", "«abc»"]}
{"Authorization": ["«Basic YTpi»"], "Cookie": "«a=b»"}
{"auths": {"example.com": {"auth": "«Ym9iOmxldG1laW4=»"}}}
{"data": {"url": "«abc»"}, "kind": "Secret"}
["{\"password\":\"«abc»\"}"]
"##;

/// The text of each case, and what it must become.
fn cases() -> impl Iterator<Item = (String, String)> {
    CASES.trim().lines().map(|line| {
        let line = line.replace('⏎', "\n");
        let parts = line.split(['«', '»']).enumerate();
        (
            line.replace(['«', '»'], ""),
            parts.map(|(n, part)| if n % 2 == 0 { part } else { "[REDACTED:key]" }).collect(),
        )
    })
}

fn assert_all(cases: impl Iterator<Item = (String, String)>) {
    let wrong: Vec<_> =
        cases.map(|(text, expected)| (redact(&text), expected)).filter(|(a, b)| a != b).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn in_each_syntax() {
    assert_all(cases());
}

#[test]
fn among_other_lines_with_windows_line_ends() {
    let among = |text: String| format!("first line\n{text}\nlast line\n").replace('\n', "\r\n");
    let lines = cases().filter(|(text, _)| !text.contains(r"\u00") && !text.contains("BEGIN"));
    assert_all(lines.map(|(text, expected)| (among(text), among(expected))));
}

#[test]
fn inside_json_strings() {
    let nested = |text: String| json!({"result": json!({"stdout": text}).to_string()}).to_string();
    assert_all(cases().map(|(text, expected)| (nested(text), nested(expected))));
}

#[test]
fn keys_of_known_shapes() {
    let tail = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8";
    let prefixes =
        "sk- sk-ant-api03- sk_live_ gsk_ xai- hf_ ghp_ xoxb- AIza glpat- SG. hvs. $2b$12$ hooks.slack.com/";
    let mut keys: Vec<_> = prefixes.split(' ').map(|prefix| format!("{prefix}{tail}")).collect();
    keys.extend([
        format!("AKIA{}", "0123456789ABCDEF"),
        format!("eyJ{}.eyJ{}.{tail}", tail.repeat(20), tail.repeat(20)),
        format!("123456789:AA{}", &tail[..33]),
        format!("-----BEGIN EC PRIVATE {0}-----\n{tail}\n-----END EC PRIVATE {0}-----", "KEY"),
    ]);
    for around in ["use {} now", r"one\n{}", "x_{}", "\x1b[1;93m{}\x1b[0m", "a%2C{}"] {
        assert_all(
            keys.iter().map(|key| (around.replace("{}", key), around.replace("{}", "[REDACTED:key]"))),
        );
    }
}

#[test]
fn addresses_and_cards() {
    let cases = [
        ("to jörg.x+y@mail.example.org.", "to [REDACTED:email]."),
        ("?to=a%40example.com&b", "?to=[REDACTED:email]&b"),
        ("pay 4111 1111 1111 1111 12 27", "pay [REDACTED:card] 12 27"),
        ("2024 5500-0000-0000-0004, 3782 822463 10005", "2024 [REDACTED:card], [REDACTED:card]"),
        (r#"{"to": "a\u0040example.com"}"#, r#"{"to": "[REDACTED:email]"}"#),
        (
            r#"{"card":4111111111111111, "password": 123456}"#,
            r#"{"card":"[REDACTED:card]", "password": "[REDACTED:key]"}"#,
        ),
    ];
    assert_all(cases.into_iter().map(|(text, expected)| (text.into(), expected.into())));
}

#[test]
fn a_pattern_that_matches_part_of_a_secret_leaves_none_of_it() {
    let redactor = Redactor::new(vec!["PASS|[0-9]+".parse().unwrap()]);
    assert_eq!(redactor.redact("DB_PASS=ab12cd"), "DB_[REDACTED]=[REDACTED:key]");
}
