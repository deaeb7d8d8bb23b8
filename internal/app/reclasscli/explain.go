package reclasscli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/muster-fleet/muster/internal/model/reclass"
)

// explain prints how a parameter got its value. If the value does not resolve, explain still prints the steps, and then
// returns the reason as an error.
func (c *command) explain(stdout io.Writer) error {
	e, err := c.model.Explain(c.node, c.key)
	if err != nil {
		return err
	}
	if c.Output == "json" {
		out := json.NewEncoder(stdout)
		out.SetIndent("", "  ")
		out.SetEscapeHTML(false)
		err = out.Encode(e)
	} else {
		var text strings.Builder
		describe(&text, e, "")
		_, err = io.WriteString(stdout, text.String())
	}
	if e.Error != "" {
		return fmt.Errorf("node %s: %s", c.node, e.Error)
	}
	return err
}

func describe(out *strings.Builder, e *reclass.Explanation, indent string) {
	switch {
	case e.Error != "":
		fmt.Fprintf(out, "%s%s has no value: %s\n", indent, e.Key, e.Error)
	case indent == "":
		fmt.Fprintf(out, "%s = %s\n", e.Key, e.Value)
	default:
		fmt.Fprintf(out, "%s%s = %s\n", indent, e.Key, truncate(e.Value))
	}
	for i, step := range e.Steps {
		where := step.File
		if step.Line > 0 {
			where = fmt.Sprintf("%s:%d", where, step.Line)
		}
		if step.Class != "" {
			where += " (" + step.Class + ")"
		}
		what := truncate(step.Written)
		if step.Key != e.Key {
			what = step.Key + ": " + what
		}
		if step.Constant {
			what += ", as a constant"
		}
		fmt.Fprintf(out, "%s  %d. %s %s %s\n", indent, i+1, where, step.Effect, what)
		for _, used := range step.Uses {
			describe(out, used, indent+"       ")
		}
	}
}

// truncate shortens a long value. The value is ASCII-only JSON, so cutting at a byte never splits a character.
func truncate(value string) string {
	const maxLength = 100
	if len(value) > maxLength {
		return value[:maxLength] + "..."
	}
	return value
}
