package broker

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/rs/zerolog"
)

// writeError matches what NATS says when it gives up on a stream or on JetStream, and captures the cause. Its log is
// the only place where it says so at once. The match is anchored, since other lines quote what clients have sent.
var writeError = regexp.MustCompile(`^(?:Filestore \[\S+\] |JetStream stream '[^']*' )?(?:` +
	`(?:[Cc]ritical write error|JetStream failed to store a msg on stream '[^']*'): (.*)|` +
	`(JetStream out of [\w ]+, will be DISABLED|File ?system permission denied.*))`)

// logger keeps the server from exiting the process on a fatal error, and passes its write errors on.
type logger struct {
	log          zerolog.Logger
	fatal        chan error
	onWriteError func(error)
}

func (l *logger) Noticef(format string, args ...any) { l.log.Debug().Msgf(format, args...) }
func (l *logger) Warnf(format string, args ...any)   { l.trouble(zerolog.DebugLevel, format, args) }
func (l *logger) Errorf(format string, args ...any)  { l.trouble(zerolog.ErrorLevel, format, args) }
func (l *logger) Debugf(string, ...any)              {}
func (l *logger) Tracef(string, ...any)              {}

func (l *logger) trouble(level zerolog.Level, format string, args []any) {
	text := fmt.Sprintf(format, args...)
	if match := writeError.FindStringSubmatch(text); match != nil && l.onWriteError != nil {
		level = zerolog.DebugLevel
		l.onWriteError(errors.New(match[1] + match[2]))
	}
	l.log.WithLevel(level).Msg(text)
}

func (l *logger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
	}
}
