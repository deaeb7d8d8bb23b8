package outside

import (
	"bufio"
	"encoding/json"
	"io"
	"regexp"

	"github.com/rs/zerolog"

	"github.com/muster-fleet/muster/internal/text/printable"
)

// childOutput passes a child's output on to muster's log.
type childOutput struct {
	log zerolog.Logger
	// served is true once the program has printed ServingLine.
	served bool
	// fatal is the error with which the program ended, if it logged one.
	fatal string
	// withheld is true once a line has been left out of the log.
	withheld bool
}

func (o *childOutput) copy(from io.Reader) {
	lines := bufio.NewReaderSize(from, 64<<10)
	for {
		line, _, err := lines.ReadLine() // a longer line comes in pieces
		if err != nil {
			return
		}
		o.write(line)
	}
}

func (o *childOutput) write(line []byte) {
	var fields map[string]any
	_ = json.Unmarshal(line, &fields) // other text, such as a panic's trace, has no level
	name, _ := fields[zerolog.LevelFieldName].(string)
	message, _ := fields[zerolog.MessageFieldName].(string)
	delete(fields, zerolog.LevelFieldName)
	delete(fields, zerolog.MessageFieldName)
	switch level, err := zerolog.ParseLevel(name); {
	case len(line) == 0:
	case string(line) == ServingLine:
		o.served = true
	case name == "" || err != nil:
		o.writePlain(string(line))
	case level == zerolog.FatalLevel:
		o.fatal = printable.Line(message)
	default:
		o.log.WithLevel(level).Fields(fields).Msg(message)
	}
}

// stackFrame matches the file and line of a frame in a Go stack trace.
var stackFrame = regexp.MustCompile(`^\t(\S+\.go:\d+)( \+0x[0-9a-f]+)?$`)

// writePlain handles a line that did not come through the worker's logger. Nothing has masked the secrets in such a line,
// so only the frames of a stack trace are logged.
func (o *childOutput) writePlain(line string) {
	if frame := stackFrame.FindStringSubmatch(line); frame != nil {
		o.log.Warn().Msg("stack frame " + printable.Line(frame[1]))
	} else if !o.withheld {
		o.withheld = true
		o.log.Warn().Msg("the worker has printed text, which is not logged because it may hold secrets; " +
			"log with Task.Log, or run the worker by hand to see it")
	}
}
