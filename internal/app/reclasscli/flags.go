package reclasscli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

const systemDir = "/etc/reclass"

// command is one invocation, as given by the arguments and by reclass-config.yml.
type command struct {
	dialect *dialect
	title   string // the command as the user typed it, for messages
	flags   *pflag.FlagSet
	config  *reclass.Config
	model   *reclass.Model
	started time.Time
	cwd     string
	format

	all, version bool
	node, key    string
}

// format holds the settings that affect only the output.
type format struct {
	Output      string `yaml:"output"`
	PrettyPrint bool   `yaml:"pretty_print"`
	Postfix     string `yaml:"applications_postfix"`
}

type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// parse reads the settings and the arguments. It returns a command even on error, so that the caller can print the
// usage.
func parse(program string, args []string, getenv func(string) string) (c *command, err error) {
	c = &command{dialect: dialects[0], title: "muster reclass", started: time.Now()}
	for _, d := range dialects {
		if d.name == filepath.Base(program) {
			c.dialect, c.title = d, d.name
		}
	}
	if c.dialect == dialects[0] && len(args) > 0 {
		i := slices.IndexFunc(dialects, func(d *dialect) bool { return d.subcommand != "" && d.subcommand == args[0] })
		if i >= 0 {
			c.dialect, c.title, args = dialects[i], c.title+" "+args[0], args[1:]
		}
	}
	if c.cwd, err = os.Getwd(); err != nil {
		return c, err
	}
	if err := c.readSettings(programDir(program), getenv("HOME")); err != nil {
		return c, err
	}
	if err := c.readFlags(args); err != nil {
		return c, err
	}
	for _, path := range []*string{&c.config.Base, &c.config.Nodes, &c.config.Classes} {
		if *path == "~" || strings.HasPrefix(*path, "~/") {
			*path = getenv("HOME") + (*path)[1:]
		}
	}
	return c, nil
}

// programDir returns the directory of the link that was run. It does not follow the link to muster's executable.
func programDir(program string) string {
	if !strings.ContainsRune(program, filepath.Separator) {
		program, _ = exec.LookPath(program)
	}
	return filepath.Dir(program)
}

// readSettings reads the first reclass-config.yml that it finds. It searches the same directories as reclass.
func (c *command) readSettings(programDir, home string) (err error) {
	c.format = format{Output: c.dialect.output, PrettyPrint: true, Postfix: "_hosts"}
	var path string
	for _, dir := range []string{".", home, systemDir, programDir} {
		if _, err := os.Stat(filepath.Join(dir, reclass.ConfigFile)); err == nil {
			path = filepath.Join(dir, reclass.ConfigFile)
			break
		}
	}
	if c.config, err = reclass.ReadConfig(path); err != nil {
		return err
	}
	if c.dialect.isAdapter && c.title == c.dialect.name {
		c.config.Base = cmp.Or(c.config.Base, programDir)
	}
	c.config.Base = cmp.Or(c.config.Base, systemDir)
	if path == "" {
		return nil
	}
	data, err := os.ReadFile(path)
	if err == nil {
		err = yaml.Unmarshal(data, &c.format)
	}
	if err != nil {
		return fmt.Errorf("%s: %w: %w", path, reclass.ErrMalformed, err)
	}
	return nil
}

func (c *command) readFlags(args []string) error {
	d, config := c.dialect, c.config
	f := pflag.NewFlagSet(c.title, pflag.ContinueOnError)
	c.flags, f.SortFlags = f, false
	f.SetOutput(io.Discard)
	modes := 0
	if d != explainDialect {
		f.BoolFuncP(d.all.long, d.all.short, d.all.help, func(string) error {
			c.all, modes = true, modes+1
			return nil
		})
		f.FuncP(d.one.long, d.one.short, d.one.help, func(node string) error {
			c.node, modes = node, modes+1
			return nil
		})
	}
	f.StringVarP(&config.Base, "inventory-base-uri", "b", config.Base, "the `DIR` of the model")
	f.StringVarP(&config.Nodes, "nodes-uri", "u", config.Nodes, "the `DIR` of the nodes, relative to the model")
	f.StringVarP(&config.Classes, "classes-uri", "c", config.Classes, "the `DIR` of the classes, relative to the model")
	f.StringVarP(&config.StorageType, "storage-type", "s", config.StorageType, "the `TYPE` of storage; only yaml_fs works")
	f.BoolVarP(&config.ComposeNodeName, "compose-node-name", "a", config.ComposeNodeName, "name nodes by their paths")
	f.FuncP("ignore-class-notfound", "z", "skip missing classes, whatever the `VALUE`", func(value string) error {
		config.SkipMissingClasses = value != ""
		return nil
	})
	f.FuncP("ignore-class-notfound-regexp", "x", "skip only classes that start with `REGEXP`", func(pattern string) error {
		config.SkipMissingPatterns = []string{pattern}
		return nil
	})
	if d == explainDialect {
		f.StringVarP(&c.Output, "output", "o", d.output, "the `FORMAT`: text or json")
	} else {
		c.addOutputFlags()
	}
	f.BoolVar(&c.version, "version", false, "print the version of reclass that this command matches")
	help := f.BoolP("help", "h", false, "print this help")
	f.SetNormalizeFunc(c.abbreviations())

	switch err := f.Parse(args); {
	case err != nil:
		return usageError{err}
	case *help:
		return pflag.ErrHelp
	case c.version:
	case c.Output != "json" && c.Output != d.output && (c.Output != "yaml" || d == explainDialect):
		return usagef("there is no output format %q; see --help for the formats", c.Output)
	case d == explainDialect:
		c.node, c.key = f.Arg(0), f.Arg(1)
		if f.NArg() != 2 {
			return usagef("give a node and a key")
		}
	case f.NArg() > 0 && d == dialects[0]:
		return usagef("no arguments allowed; a command (explain, salt or ansible) comes before the flags")
	case f.NArg() > 0:
		return usagef("no arguments allowed")
	case modes != 1:
		return usagef("give exactly one of --%s and --%s", d.all.long, d.one.long)
	case !c.all && c.node == "":
		return usagef("--%s needs the name of a node", d.one.long)
	}
	return nil
}

func (c *command) addOutputFlags() {
	f := c.flags
	groupErrors := func(on bool) func(string) error {
		return func(string) error {
			c.config.GroupErrors = on
			return nil
		}
	}
	f.StringVarP(&c.Output, "output", "o", c.Output, "the `FORMAT`: yaml or json")
	f.BoolVarP(&c.PrettyPrint, "pretty-print", "y", c.PrettyPrint, "indent the output")
	f.BoolP("no-refs", "r", false, "has no effect: YAML anchors are never printed")
	f.BoolFuncP("single-error", "1", "report only a node's first error", groupErrors(false))
	f.BoolFuncP("multiple-errors", "0", "report all of a node's errors", groupErrors(true))
	if c.dialect == ansibleDialect {
		f.StringVar(&c.Postfix, "applications-postfix", c.Postfix, "the `TEXT` added to an application to name its group")
	}
}

// abbreviations accepts any unambiguous prefix of a long flag, as Python's optparse does.
func (c *command) abbreviations() func(*pflag.FlagSet, string) pflag.NormalizedName {
	var names []string
	c.flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	return func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		matches := slices.DeleteFunc(slices.Clone(names), func(full string) bool { return !strings.HasPrefix(full, name) })
		if len(matches) == 1 {
			name = matches[0]
		}
		return pflag.NormalizedName(name)
	}
}

func (c *command) usage() string {
	if c.dialect == explainDialect {
		return fmt.Sprintf("Usage: %s [options] NODE KEY\n", c.title)
	}
	return fmt.Sprintf("Usage: %s [options] ( --%s | --%s NODE )\n", c.title, c.dialect.all.long, c.dialect.one.long)
}

func (c *command) help() string {
	help := fmt.Sprintf("%s\n%s\n\nOptions:\n%s", c.usage(), c.dialect.summary, c.flags.FlagUsages())
	if c.dialect == dialects[0] {
		help += "\nCommands:\n"
		for _, d := range dialects[1:] {
			help += fmt.Sprintf("  %-9s %s\n", d.subcommand, d.summary)
		}
	}
	return help
}
