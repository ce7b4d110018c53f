package admin

import (
	"embed"
	"net/http"
)

//go:embed dashboard
var dashboardFiles embed.FS

// dashboardPolicy is the dashboard's Content-Security-Policy. It restricts resources and requests to
// the page's own origin, forbids framing, and forbids parsing strings as markup.
const dashboardPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// WithDashboard returns a handler that serves the dashboard's static files, and passes all other
// requests to api. The files contain no data, so they need no token.
//
// The page sends the token in the Authorization header. A browser never adds that header
// automatically, so a cross-site request is not authenticated.
func WithDashboard(api http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", api)
	mux.Handle("GET /{$}", http.RedirectHandler("/dashboard/", http.StatusFound))
	mux.HandleFunc("GET /dashboard/", func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", dashboardPolicy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-cache") // an upgrade may change the files
		http.FileServerFS(dashboardFiles).ServeHTTP(w, r)
	})
	return mux
}
