// Package reclasscli implements `muster reclass`. It replaces the programs reclass, reclass-salt and reclass-ansible of
// reclass 1.7.0, with the same flags, output and exit codes.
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
	exitMalformed = 1 // reclass crashes with a traceback in these cases
	exitUsage     = 2
	exitModel     = 65
	exitNotFound  = 74
)

// Serves reports whether muster was started under the name of one of reclass's programs. program is the path in
// os.Args[0].
func Serves(program string) bool {
	return slices.ContainsFunc(dialects, func(d *dialect) bool { return d.name == filepath.Base(program) })
}

// Run runs the command and returns its exit code. program is the path in os.Args[0]. If Serves(program) is true, args
// are all the arguments. Otherwise args are the arguments after `muster reclass`.
func Run(program string, args []string, stdout, stderr io.Writer, getenv func(string) string) int {
	// Collect garbage less often. This costs little memory, because the process is short-lived and most data stays in use.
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
	c.model, err = c.config.Open()
	if errors.Is(err, fs.ErrNotExist) && c.config.Base == systemDir {
		return fmt.Errorf("%w; give the model's directory with -b", err)
	}
	if err != nil {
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
		document = c.dialect.renderAll(c, nodes)
	} else {
		node, err := c.model.Node(c.node)
		if err != nil {
			return err
		}
		warn(stderr, node)
		document = c.dialect.renderOne(c, node)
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
