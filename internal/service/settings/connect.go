package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"github.com/synadia-io/orbit.go/natscontext"
	"golang.org/x/term"

	"github.com/muster-fleet/muster/pkg/bus"
)

// HasServer tells whether a NATS server is configured, by a URL or by a nats CLI context.
func (s *Settings) HasServer() bool { return s.Server != "" || s.Context != "" }

// Connect connects to the server. If both a URL and a nats CLI context are set, the URL wins.
func (s *Settings) Connect(name string, options ...nats.Option) (*nats.Conn, error) {
	if s.Creds != "" {
		options = append(options, nats.UserCredentials(s.Creds))
	}
	if s.CA != "" {
		options = append(options, nats.RootCAs(s.CA))
	}
	if (s.Cert == "") != (s.Key == "") {
		return nil, errors.New("a client certificate needs both NATS_CERT and NATS_KEY")
	}
	if s.Cert != "" {
		options = append(options, nats.ClientCert(s.Cert, s.Key))
	}
	if s.Server != "" {
		return bus.Connect(s.Server, name, options...)
	}
	context := s.Context
	if strings.HasSuffix(context, ".json") { // the library recognises a file only by an absolute path
		context, _ = filepath.Abs(context)
	}
	conn, _, err := natscontext.Connect(context, bus.Options(name, options...)...)
	if _, bad := errors.AsType[*url.Error](err); bad { // that error would quote the URL with its password
		return nil, fmt.Errorf("the address in NATS context %s is not a URL", s.Context)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to NATS in context %s: %w", s.Context, err)
	}
	return conn, nil
}

// Logger returns a logger that writes readable text if w is a terminal, and JSON otherwise.
func (s *Settings) Logger(w io.Writer, fallback zerolog.Level) zerolog.Logger {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		w = zerolog.ConsoleWriter{Out: w, TimeFormat: time.TimeOnly, NoColor: os.Getenv("NO_COLOR") != ""}
	}
	return zerolog.New(w).Level(s.Level(fallback)).With().Timestamp().Logger()
}

// Level returns the configured log level, or the fallback if none is set.
func (s *Settings) Level(fallback zerolog.Level) zerolog.Level {
	level, _ := zerolog.ParseLevel(cmp.Or(s.LogLevel, fallback.String())) // Load has validated LogLevel
	return level
}
