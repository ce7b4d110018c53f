// Responds "protected" where the application would serve a protected resource.
// Usage: node server.mjs express|url PORT
import http from "node:http";

const protectedPaths = ["/admin", "/.git", "/api/keys", "/upload", "/signin"];
const protectedHosts = /^(staff\.example|.*\.corp\.example|10\.0\.0\.1|\[fd00::1\])\.?$/;
const [framework, port] = process.argv.slice(2);

async function createExpressHandler() {
  const { default: express } = await import("express");
  return express()
    .use("/admin/login", (request, response) => response.end("public"))
    .use(protectedPaths, (request, response) => response.end("protected"))
    .use((request, response) => response.end(protectedHosts.test(request.hostname) ? "protected" : "public"));
}

function handleWithURL(request, response) {
  const url = URL.parse(request.url, `http://${request.headers.host}`);
  const isUnder = (prefix) => `${url.pathname}/`.startsWith(`${prefix}/`);
  const isProtected = url && (protectedHosts.test(url.hostname) || (protectedPaths.some(isUnder) && !isUnder("/admin/login")));
  response.end(isProtected ? "protected" : "public");
}

http
  .createServer(framework === "express" ? await createExpressHandler() : handleWithURL)
  .listen(port, "127.0.0.1", () => console.error("listening"));
