package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// policy is the Content-Security-Policy. It lets the page load only its own files and data. The trusted-types
// directives also make the browser refuse to parse any string as HTML.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Guard passes a request to next only if the request has an allowed Host header and the right password. It also sets
// the security headers on every response.
func Guard(next http.Handler, hosts []string, password string) http.Handler {
	want := sha256.Sum256([]byte(password))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		_, given, _ := r.BasicAuth()
		got := sha256.Sum256([]byte(given))
		switch {
		case !hostAllowed(r, hosts):
			http.Error(w, "This host name is not allowed for the dashboard. To allow it, add the name to dashboard.hosts.",
				http.StatusForbidden)
		case subtle.ConstantTimeCompare(got[:], want[:]) != 1:
			header.Set("WWW-Authenticate", `Basic realm="muster", charset="UTF-8"`)
			http.Error(w,
				"Open the URL that muster printed when it started, or give the dashboard's password with any user name.",
				http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// hostAllowed checks the request's Host header. The check prevents DNS rebinding, in which another web site points its
// own name at the dashboard's address. The port is ignored, because a tunnel changes the port.
func hostAllowed(r *http.Request, hosts []string) bool {
	name := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
	is := func(host string) bool { return strings.EqualFold(name, strings.TrimSuffix(host, ".")) }
	ip := net.ParseIP(name)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return is("localhost") || ip.IsLoopback() || (local != nil && local.IP.Equal(ip)) || slices.ContainsFunc(hosts, is)
}
