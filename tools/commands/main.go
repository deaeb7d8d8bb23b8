// Command commands generates docs/reference/commands.md from the help of the muster command. Run it from the root of the
// checkout, as `make reference` does.
//
// It is not part of tools/reference, because the muster command links the package builtin. tools/reference writes that
// package, and so must compile while it is out of date.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster-fleet/muster/internal/app/cli"
)

const path = "docs/reference/commands.md"

func main() {
	if err := os.WriteFile(path, generate(), 0o644); err != nil {
		log.Fatal(err)
	}
}

type page struct{ bytes.Buffer }

func (p *page) say(format string, args ...any) { fmt.Fprintf(p, "\n"+format+"\n", args...) }

func generate() []byte {
	root, p := cli.Commands(), &page{}
	p.WriteString("# Commands\n")
	p.say("Generated from the code by `make reference`. `muster COMMAND --help` prints the same text.")
	p.say("%s", root.Long)
	p.say("| Command | Does |\n|---|---|")
	for _, cmd := range root.Commands() {
		fmt.Fprintf(p, "| [`%s`](#muster-%[1]s) | %s |\n", cmd.Name(), cmd.Short)
	}
	p.say("These flags work with every command but `reclass`:")
	p.flags(root)
	for _, cmd := range root.Commands() {
		p.command(cmd, "##")
	}
	return p.Bytes()
}

// command writes the section of a command, and those of its subcommands.
func (p *page) command(cmd *cobra.Command, heading string) {
	p.say("%s %s", heading, cmd.CommandPath())
	p.say("`%s %s`: %s.", cmd.Parent().CommandPath(), cmd.Use, cmd.Short)
	if cmd.Long != "" {
		p.say("%s", layOut(cmd.Long))
	}
	if cmd.Example != "" {
		p.say("```sh\n%s\n```", strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
	}
	if cmd.DisableFlagParsing {
		p.say("```\n%s\n```", ownHelp(cmd))
	}
	p.flags(cmd)
	if cmd.Name() == "completion" { // Cobra's help for each shell is only about installing the script
		return
	}
	for _, sub := range cmd.Commands() {
		p.command(sub, heading+"#")
	}
}

// layOut makes Markdown of a help text. An indented line becomes a line of a code block, so that its columns stay aligned.
func layOut(text string) string {
	return strings.TrimSpace(strings.ReplaceAll(strings.ReplaceAll(text, ":\n  ", ":\n\n  "), "\n  ", "\n    "))
}

// ownHelp returns the help of a command that parses its flags by itself.
func ownHelp(cmd *cobra.Command) string {
	var out strings.Builder
	noVariables := func(string) (string, bool) { return "", false }
	cli.Run(context.Background(), []string{cmd.Name(), "--help"}, cli.IO{Out: &out, Err: &out, LookupEnv: noVariables})
	return strings.TrimSpace(out.String())
}

// flags writes a table of the flags that a command declares. It writes nothing if there are none.
func (p *page) flags(cmd *cobra.Command) {
	if cmd.HasAvailableLocalFlags() {
		p.say("| Flag | Meaning |\n|---|---|")
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		value, meaning := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		isZero := flag.DefValue == "0" && flag.Value.Type() != "string"
		if !isZero && !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
			meaning += " (default " + flag.DefValue + ")"
		}
		fmt.Fprintf(p, "| `%s` | %s |\n", name, meaning)
	})
}
