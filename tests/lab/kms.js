// An HTTPS proxy that stands for Google Cloud KMS and Azure Key Vault, and forwards nothing. OpenTofu
// cannot be given another address for Google's, and speaks gRPC to it; undrift speaks REST.
// Usage: node kms.js PORT CERTIFICATE KEY
const crypto = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");
const { buffer } = require("node:stream/consumers");

const [port, certificate, key] = process.argv.slice(2);
const master = crypto.randomBytes(32);

// Every key exists. What one has encrypted, no other decrypts.
const operations = {
  encrypt(name, plain) {
    const nonce = crypto.randomBytes(12);
    const cipher = crypto.createCipheriv("aes-256-gcm", master, nonce).setAAD(Buffer.from(name));
    const data = Buffer.concat([cipher.update(plain), cipher.final()]);
    return Buffer.concat([nonce, cipher.getAuthTag(), data]);
  },
  decrypt(name, sealed) {
    const cipher = crypto.createDecipheriv("aes-256-gcm", master, sealed.subarray(0, 12));
    cipher.setAAD(Buffer.from(name)).setAuthTag(sealed.subarray(12, 28));
    return Buffer.concat([cipher.update(sealed.subarray(28)), cipher.final()]);
  },
};

// The token "lab" may use the keys. The token "user" may only become a service account that does.
const tokenOf = ({ headers }) => headers.authorization?.replace("Bearer ", "");

// A symmetric key's nonce and tag travel apart. Only the version that encrypted can decrypt.
function keyVault(request, { alg, value, iv = "", tag = "" }) {
  if (tokenOf(request) !== "https://azure.test") return [401, {}];
  const [, name, version, operation] = request.url.match(/^\/keys\/([^/]+)\/(?:(\w*)\/)?(\w+)\?/);
  const kid = `https://lab.azure.test/keys/${name}/v1`;
  const given = Buffer.concat([iv, tag, value].map((part) => Buffer.from(part, "base64url")));
  const result = operations[operation](`${name} ${alg} ${operation === "encrypt" ? "v1" : version}`, given);
  const part = (start, end) => result.subarray(start, end).toString("base64url");
  const isApart = operation === "encrypt" && alg.endsWith("GCM");
  return [200, isApart ? { kid, iv: part(0, 12), tag: part(12, 28), value: part(28) } : { kid, value: part(0) }];
}

function rest(request, body) {
  if (request.url.startsWith("/keys/")) return keyVault(request, body);
  const [, name, operation] = request.url.match(/^\/v1\/(.*):(\w+)$/);
  if (operation === "generateAccessToken" && tokenOf(request) === "user") {
    return [200, { accessToken: body.scope[0].endsWith("/auth/cloudkms") ? "lab" : "other" }];
  }
  if (tokenOf(request) !== "lab") return [403, { error: { message: "Permission denied" } }];
  const [from, to] = operation === "encrypt" ? ["plaintext", "ciphertext"] : ["ciphertext", "plaintext"];
  return [200, { [to]: operations[operation](name, Buffer.from(body[from], "base64")).toString("base64") }];
}

// Both requests are a name and some bytes, and no field here is longer than 127 bytes.
function grpc(request, frame) {
  const message = frame.subarray(5);
  const name = message.subarray(2, 2 + message[1]);
  const operation = request.url.split("/").pop().toLowerCase();
  const result = operations[operation](name.toString(), message.subarray(4 + name.length));
  const tag = operation === "encrypt" ? 0x12 : 0x0a;
  return Buffer.concat([Buffer.from([0, 0, 0, 0, result.length + 2, tag, result.length]), result]);
}

const tls = { cert: fs.readFileSync(certificate), key: fs.readFileSync(key), allowHTTP1: true };
const inside = http2.createSecureServer(tls, async (request, response) => {
  const type = request.headers["content-type"] ?? "";
  const isGrpc = type.startsWith("application/grpc");
  try {
    const body = await buffer(request);
    if (isGrpc) {
      const frame = grpc(request, body);
      response.addTrailers({ "grpc-status": "0" });
      response.writeHead(200, { "content-type": type }).end(frame);
    } else {
      const [status, json] = rest(request, body.length ? JSON.parse(body) : {});
      const challenge = 'Bearer authorization="https://login.azure.test/lab", resource="https://azure.test"';
      const headers = { "content-type": "application/json", "www-authenticate": challenge };
      response.writeHead(status, headers).end(JSON.stringify(json));
    }
  } catch {
    response.writeHead(400).end(JSON.stringify({ error: { message: "Decryption failed" } }));
  }
});

http
  .createServer((_, response) => response.end())
  .on("connect", (_, socket) => {
    socket.on("error", () => socket.destroy());
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    inside.emit("connection", socket);
  })
  .listen(port, "127.0.0.1");
