// An HTTPS proxy that stands for Google Cloud KMS, and forwards nothing. OpenTofu cannot be given
// another address, and speaks gRPC to it; undrift speaks REST.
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

function rest(request, body) {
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
      const [status, json] = rest(request, JSON.parse(body));
      response.writeHead(status, { "content-type": type }).end(JSON.stringify(json));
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
