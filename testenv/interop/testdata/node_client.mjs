// Runs transfers with Node's HTTP/2 client. The argument is a JSON list with one config for each session.
import {once} from "node:events";
import http2 from "node:http2";
import {PassThrough, Readable, pipeline} from "node:stream";
import zlib from "node:zlib";

import {runTransfers} from "./transfers.mjs";

const decoderFactories = {gzip: zlib.createGunzip, zstd: zlib.createZstdDecompress};

async function request(session, path, {body, encoding}) {
  const stream = session.request({
    ":method": body === undefined ? "GET" : "POST",
    ":path": path,
    "accept-encoding": encoding || "identity",
  });
  if (body !== undefined) Readable.from(body).pipe(stream);
  const [headers] = await once(stream, "response");
  const decoder = decoderFactories[headers["content-encoding"]]?.() ?? new PassThrough();
  pipeline(stream, decoder, () => {}); // the iterator of decoder throws any error
  return {status: headers[":status"], encoding: headers["content-encoding"], chunks: decoder.setEncoding("utf8")};
}

async function runSession(config) {
  const session = http2.connect(config.origin, {
    maxVersion: config.tlsVersion === "TLS 1.2" ? "TLSv1.2" : "TLSv1.3",
    maxSessionMemory: 100, // in megabytes; a blocked upload counts toward it
  });
  session.on("goaway", code => {
    throw new Error(`${config.name} received GOAWAY with code ${code}`);
  });
  await runTransfers(config, {request: (path, options) => request(session, path, options)});
  session.removeAllListeners("goaway").close();
}

await Promise.all(JSON.parse(process.argv[2]).map(runSession));
