import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.Objects;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.zip.CRC32;

/** The sample application on the JDK's HTTP server, with a shutdown hook. */
public class Server {
    static final String NAME = System.getenv("APP_NAME");

    public static void main(String[] args) throws IOException {
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(System.getenv("APP_PORT"))), 0);
        server.createContext("/", Server::handleRequest);
        server.setExecutor(Executors.newCachedThreadPool());
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            server.stop(0);
            System.err.println("stopped gracefully");
        }));
        server.start();
    }

    static void handleRequest(HttpExchange exchange) throws IOException {
        String method = exchange.getRequestMethod(), id = exchange.getRequestHeaders().getFirst("Sample-Id");
        if (method.equals("POST")) {
            try (var requestLog = new FileOutputStream(System.getenv("APP_REQUEST_LOG"), true)) {
                requestLog.write((id + " " + NAME + "\n").getBytes());
            }
        }
        byte[] body = exchange.getRequestBody().readAllBytes();
        var sum = new CRC32();
        sum.update(body);
        String work = Objects.requireNonNullElse(exchange.getRequestHeaders().getFirst("Sample-Work"), "0ms");
        LockSupport.parkNanos(Long.parseLong(work.replace("ms", "")) * 1_000_000);

        byte[] response = """
            {"upstream": "%s", "method": "%s", "id": "%s", "bytes": %d, "crc32": %d}
            """.formatted(NAME, method, id, body.length, sum.getValue()).getBytes();
        exchange.sendResponseHeaders(200, response.length);
        try (var out = exchange.getResponseBody()) {
            out.write(response);
        }
    }
}
