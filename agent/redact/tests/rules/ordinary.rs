//! Code, prose, names and ids stay as they are.

use crate::redact;

/// One case a line. `⏎` is a line break.
const CASES: &str = r#"
token = next_word
max_tokens: 100
MAX_TOKENS=100000
password: str
password: Optional[str] = None
api_key: SecretStr
def login(user: str, password: str, realm: str = "main"):
api_key=os.environ["X"]
API_KEY=process.env.API_KEY
client = OpenAI(api_key=api_key, timeout=3)
connect(⏎    password=password⏎)
self.password = password
password = getpass.getpass("Password: ")
password = input('Password: ').strip('x')
secret = args.secret or default_secret
token = tokens[0]
token = base64.b64encode(raw)
if not password:⏎    return None
if key == "password":⏎    """Hidden."""
print("token=" + token + "&a=b")
f"password={password}"
headers = {"Authorization": f"Bearer {token}"}
headers["Authorization"] = "Bearer " + token
const type = hidden ? "password" : "text";
  password: req.body.password,
  apiKey: apiKey,
    pub secret_key: Vec<u8>,
    private_key: Ed25519PrivateKey,
    master_secret: [0u8; 48],
pub const SO_COOKIE: c_int = 57;
Self::BearerToken => "google_bearer_token",
data = password.encode("cp1252")
let token = self.next_token()?;
fields = ["password", "username", "api_key", "email"]
parser.add_argument("--password", "-p", help="The password")
API_KEY_HEADER = "X-Api-Key"
API_KEY = "api_key"
PAD_TOKEN = "<pad>"
cache_key = "user:12345:profile"
password_file: /run/secrets/db
private_key: /etc/ssl/server.key
token_url: https://example.com/oauth2/token
password_length = 12
PASSWORD=$DB_PASSWORD
PASSWORD=${DB_PASSWORD}
TOKEN=$(cat token.txt)
PASSWORD=⏎PORT=5432
password: {{ vault_password }}
api_key: ${{ secrets.API_KEY }}
password: <your password>
password: ********
PWD=/home/app/src
- name: DB_PASSWORD⏎  valueFrom:⏎    secretKeyRef:⏎      name: db⏎      key: password
postgres://app:${DB_PASSWORD}@db/shop
password: The password of the user.
Enter your password: it must be long.
The password is incorrect, and the token is invalid.
Use the --password option, or --password PASSWORD.
usage: login <user> <password> [options]
Bearer authentication is used.
The secret: patience and practice.
--- PASS: TestSha3Sum (0.00s)
docker run -u 1000:1000 -p 8080:80 mysql
mkdir -p build && sort -u a.txt
mysql -u root -p shop
if line.startswith("-----BEGIN PRIVATE KEY-----"):⏎    return parse(line)
a task-management-system-for-teams
order 4111111111111112 at 1800000000000, p=0.4111111111111111
npm i @scope/pkg react@18.2.0; https://example.com:8080/a@b
git clone git@example.com:a/b.git; icon@2x.png
{"properties": {"password": {"type": "string"}}, "token": ["a"], "max_tokens": 5}
{"token": "Hello", "logprob": -0.5, "key": "name", "password": null, "secret": true}
chatcmpl-9Xy12AbCdEfGh3IjKlMnOpQrStUv
call_Ab1Cd2Ef3Gh4Ij5Kl6Mn7Op8
chatcmpl-20240101120000123
12345678-1234-4111-4111-111111111111
arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/ab1cd2ef3gh4
arn:aws:secretsmanager:us-east-1:123456789012:secret:prod-Ab12Cd
ft:gpt-4o-mini-2024-07-18:acme:password-reset:9Xy12AbC
ft:gpt-4o-2024-08-06:acme:token:9Xy12AbC
claude-3-5-sonnet-v2@20241022
@cf/meta/llama-3.1-8b-instruct
us.anthropic.claude-sonnet-4-5-20250929-v1:0
sk-learn-trainer-7d9f8b6c5-x2x9z
mcp__vault__get_secret
"#;

#[test]
fn look_alikes_stay() {
    let texts = CASES.trim().lines().map(|line| line.replace('⏎', "\n"));
    let changed: Vec<_> = texts.filter(|text| redact(text) != *text).map(|text| redact(&text)).collect();
    assert!(changed.is_empty(), "{changed:#?}");
}
