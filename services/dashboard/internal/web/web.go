// Package web serves the page, and the JSON that it asks for. That JSON is the page's own, and no public interface.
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

// Handler answers GET and HEAD, and nothing else.
func Handler(boards *board.Boards) http.Handler {
	page, _ := fs.Sub(files, "page") // it fails only on an invalid name
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /data/runs", data(func(r *http.Request) (any, error) { return boards.Runs(r.Context()) }))
	mux.Handle("GET /data/fleet", data(func(r *http.Request) (any, error) { return boards.Fleet(r.Context()) }))
	mux.Handle("GET /data/run", data(func(r *http.Request) (any, error) {
		return boards.Run(r.Context(), r.FormValue("run"), r.FormValue("cursor"))
	}))
	mux.Handle("GET /data/history", data(func(r *http.Request) (any, error) {
		return boards.History(r.Context(), r.FormValue("run"), r.FormValue("host"))
	}))
	return mux
}

// data is a handler that answers with JSON, and with an error as the bus would.
type data func(*http.Request) (any, error)

func (get data) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer, err := get(r)
	status := http.StatusOK
	if err != nil {
		refusal, ok := errors.AsType[*api.Error](err)
		if !ok {
			refusal = api.Errorf(api.CodeUnavailable, "%v", err)
		}
		switch answer = map[string]any{"error": refusal}; refusal.Code {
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
		packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // it fails only on an invalid level
		defer packed.Close()
		body = packed
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(body).Encode(answer) // the browser has gone
}
