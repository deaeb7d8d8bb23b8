package broker

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/rs/zerolog"
)

// writeError matches the log lines in which NATS gives up on a stream or on JetStream, and captures the cause. The log
// is the only place where NATS reports this immediately. The pattern is anchored, because other log lines quote text
// from clients, which could imitate these lines.
var writeError = regexp.MustCompile(`^(?:Filestore \[\S+\] |JetStream stream '[^']*' )?(?:` +
	`(?:[Cc]ritical write error|JetStream failed to store a msg on stream '[^']*'): (.*)|` +
	`(JetStream out of [\w ]+, will be DISABLED|File ?system permission denied.*))`)

// logger forwards the NATS server's log to zerolog, and passes write errors to onWriteError. It sends a fatal error to
// the fatal channel, where NATS's default logger would exit the process.
type logger struct {
	log          zerolog.Logger
	fatal        chan error
	onWriteError func(error)
}

func (l *logger) Noticef(format string, args ...any) { l.log.Debug().Msgf(format, args...) }
func (l *logger) Warnf(format string, args ...any)   { l.logProblem(zerolog.DebugLevel, format, args) }
func (l *logger) Errorf(format string, args ...any)  { l.logProblem(zerolog.ErrorLevel, format, args) }
func (l *logger) Debugf(string, ...any)              {}
func (l *logger) Tracef(string, ...any)              {}

func (l *logger) logProblem(level zerolog.Level, format string, args []any) {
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
