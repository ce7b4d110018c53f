// The sample application on Node's http server, whose keep-alive is 5 s by default.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { crc32 } from "node:zlib";

const { APP_NAME, APP_REQUEST_LOG, APP_PORT } = process.env;

const server = createServer(async (request, response) => {
  const { method, headers } = request;
  const id = headers["sample-id"];
  if (method === "POST") appendFileSync(APP_REQUEST_LOG, `${id} ${APP_NAME}\n`);
  let bytes = 0;
  let crc = 0;
  for await (const chunk of request) {
    bytes += chunk.length;
    crc = crc32(chunk, crc);
  }
  await setTimeout(parseInt(headers["sample-work"] ?? "0ms"));
  response.end(JSON.stringify({ upstream: APP_NAME, method, id, bytes, crc32: crc }));
});

server.listen(APP_PORT, "127.0.0.1");
process.on("SIGTERM", () => server.close(() => console.error("stopped gracefully")));
