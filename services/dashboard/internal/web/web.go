// Package web serves the dashboard's page and the JSON data that the page fetches. The JSON is private to the page; it
// is not a public API.
package web

import (
	"compress/gzip"
	"embed"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/services/dashboard/internal/board"
)

//go:embed page
var files embed.FS

// Handler serves the page and its data. It accepts only GET and HEAD requests.
func Handler(boards *board.Boards) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /", pageHandler())
	mux.Handle("GET /data/runs", jsonHandler(func(r *http.Request) (any, error) { return boards.Runs(r.Context()) }))
	mux.Handle("GET /data/fleet", jsonHandler(func(r *http.Request) (any, error) { return boards.Fleet(r.Context()) }))
	mux.Handle("GET /data/run", jsonHandler(func(r *http.Request) (any, error) {
		return boards.Run(r.Context(), r.FormValue("run"), r.FormValue("cursor"))
	}))
	mux.Handle("GET /data/history", jsonHandler(func(r *http.Request) (any, error) {
		return boards.History(r.Context(), r.FormValue("run"), r.FormValue("host"))
	}))
	return mux
}

func pageHandler() http.Handler {
	page, _ := fs.Sub(files, "page") // it fails only on an invalid name
	return http.FileServerFS(page)
}

// jsonHandler responds with a function's result as JSON. It encodes an error as an api.Error, as replies on the bus do.
type jsonHandler func(*http.Request) (any, error)

func (get jsonHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := get(r)
	status := http.StatusOK
	if err != nil {
		apiErr, ok := errors.AsType[*api.Error](err)
		if !ok {
			apiErr = api.Errorf(api.CodeUnavailable, "%v", err)
		}
		answer = map[string]any{"error": apiErr}
		switch apiErr.Code {
		case api.CodeBadRequest:
			status = http.StatusBadRequest
		case api.CodeNotFound:
			status = http.StatusNotFound
		default:
			status = http.StatusServiceUnavailable
		}
	}
	w.Header().Set("Content-Type", "application/json")
	var body io.Writer = w
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // it fails only on an invalid level
		defer compressed.Close()
		body = compressed
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(body).Encode(answer) // an error only means that the browser has disconnected
}
