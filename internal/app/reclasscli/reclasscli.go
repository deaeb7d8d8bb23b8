// Package reclasscli is `muster reclass`: the programs reclass, reclass-salt and reclass-ansible of reclass 1.7.0, with
// their flags, outputs and exit codes.
package reclasscli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/spf13/pflag"

	"github.com/muster-fleet/muster/internal/model/python"
	"github.com/muster-fleet/muster/internal/model/reclass"
)

// The exit codes of reclass.
const (
	exitOK        = 0
	exitMalformed = 1 // where Python prints a traceback
	exitUsage     = 2
	exitModel     = 65
	exitNotFound  = 74
)

// Serves tells whether a path that muster was started by names one of reclass's programs.
func Serves(program string) bool {
	return slices.ContainsFunc(dialects, func(d *dialect) bool { return d.name == filepath.Base(program) })
}

// Run runs the command and returns its exit code. The program is the path that muster was started by, and args are
// what follows it or, if that names none of reclass's programs, what follows `muster reclass`.
func Run(program string, args []string, stdout, stderr io.Writer, getenv func(string) string) int {
	// The process is short-lived and keeps much of what it allocates, so collecting less often costs little memory.
	defer debug.SetGCPercent(debug.SetGCPercent(200))
	c, err := parse(program, args, getenv)
	if err == nil {
		err = c.run(stdout, stderr)
	}
	var usage usageError
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, pflag.ErrHelp):
		fmt.Fprint(stdout, c.help())
		return exitOK
	case errors.As(err, &usage):
		fmt.Fprintf(stderr, "%s\n%s: error: %v\n", c.usage(), c.title, err)
		return exitUsage
	}
	fmt.Fprintf(stderr, "%s: %v\n", c.title, err)
	var unreadable *fs.PathError
	switch {
	case errors.Is(err, reclass.ErrNoNode), errors.Is(err, fs.ErrNotExist), errors.As(err, &unreadable):
		return exitNotFound
	case errors.Is(err, reclass.ErrMalformed):
		return exitMalformed
	}
	return exitModel
}

func (c *command) run(stdout, stderr io.Writer) error {
	if c.version {
		_, err := fmt.Fprintln(stdout, "1.7.0")
		return err
	}
	var err error
	if c.model, err = c.config.Open(); errors.Is(err, fs.ErrNotExist) && c.config.Base == systemDir {
		return fmt.Errorf("%w; give the model's directory with -b", err)
	} else if err != nil {
		return err
	}
	if c.dialect == explainDialect {
		return c.explain(stdout)
	}
	var document *python.Dict
	if c.all {
		nodes, err := c.model.Inventory()
		if err != nil {
			return err
		}
		warn(stderr, nodes...)
		document = c.dialect.ofAll(c, nodes)
	} else {
		node, err := c.model.Node(c.node)
		if err != nil {
			return err
		}
		warn(stderr, node)
		document = c.dialect.ofOne(c, node)
	}
	if c.Output == "json" {
		return python.WriteJSON(stdout, document, c.PrettyPrint)
	}
	if err := python.WriteYAML(stdout, document, c.PrettyPrint); err != nil {
		return err
	}
	_, err = fmt.Fprintln(stdout)
	return err
}

// warn prints each warning once, however many nodes have it.
func warn(stderr io.Writer, nodes ...*reclass.Node) {
	printed := map[string]bool{}
	once := func(format, subject string) {
		if !printed[subject] {
			printed[subject] = true
			fmt.Fprintf(stderr, format, subject)
		}
	}
	for _, node := range nodes {
		for _, class := range node.Skipped {
			once("[WARNING] Reclass class not found: '%s'. Skipped!\n", class)
		}
		for _, warning := range node.Warnings {
			once("[WARNING] %s\n", warning)
		}
	}
}
