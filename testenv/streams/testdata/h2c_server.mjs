// The Node.js form of serveTestApp, on an HTTP/2 server with default limits.
import { createServer } from "node:http2";

const server = createServer((request, response) => {
  switch (request.url) {
    case "/early":
      return response.end();
    case "/endless":
      return response.write("x");
    case "/large":
      return response.end(Buffer.alloc(32 << 20));
    case "/trailers":
      return request.resume().on("end", () => response.end(request.trailers.sum));
    default:
      request.resume().on("end", () => response.end(request.headers.cookie ?? ""));
  }
});
const [host, port] = process.argv[2].split(":");
server.listen(Number(port), host, () => console.log("listening"));
