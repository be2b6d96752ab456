package web

import (
	"crypto/subtle"
	"net/http"
	"net/url"

	"tutti.dev/tutti/internal/model/serve"
)

const (
	policy = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
	cookie = "tutti-token"
)

// guard keeps other sites out. A browser lets any page send requests to loopback, and read the answers if the page's
// own name resolves to it.
func guard(next http.Handler, token string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		switch {
		case token == "" && !serve.IsLoopback((&url.URL{Host: r.Host}).Hostname()):
			http.Error(w, "Open this page as localhost, or start it with --host to share it.", http.StatusForbidden)
		case !sameOrigin(r):
			http.Error(w, "Other sites may not use this page.", http.StatusForbidden)
		case token != "" && matches(r.URL.Query().Get("token"), token):
			// Neither names a path, since a proxy such as Jupyter's may show the page under a prefix.
			http.SetCookie(w, &http.Cookie{Name: cookie, Value: token, HttpOnly: true, SameSite: http.SameSiteLaxMode})
			header.Set("Location", "./")
			w.WriteHeader(http.StatusSeeOther)
		case token != "" && !hasCookie(r, token):
			http.Error(w, "Open the address that `tutti ui` printed; it has the token.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func sameOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		u, err := url.Parse(origin)
		return err == nil && u.Host == r.Host
	}
	// Following a link to the page is allowed from any site.
	site := r.Header.Get("Sec-Fetch-Site")
	return site == "" || site == "same-origin" || site == "none" || r.URL.Path == "/"
}

func hasCookie(r *http.Request, token string) bool {
	c, err := r.Cookie(cookie)
	return err == nil && matches(c.Value, token)
}

func matches(offered, token string) bool {
	return subtle.ConstantTimeCompare([]byte(offered), []byte(token)) == 1
}
