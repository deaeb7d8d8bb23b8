package maas

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// PowerParameters returns a machine's power settings, passwords included.
func (c *Client) PowerParameters(ctx context.Context, systemID string) (map[string]any, error) {
	var settings map[string]any
	_, err := c.sendThrottled(ctx, request{path: machinePath(systemID), query: op("power_parameters")}, &settings)
	return settings, err
}

// FormValue formats a decoded JSON value for a form that is sent to MAAS.
func FormValue(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	}
	return fmt.Sprint(value)
}

// formValues is like FormValue, but also accepts a list. It returns one value for each item, because a form sends a
// list by repeating the key. For an empty list it returns a single empty value.
func formValues(value any) (values []string) {
	list, isList := value.([]any)
	if !isList {
		return []string{FormValue(value)}
	}
	for _, item := range list {
		values = append(values, FormValue(item))
	}
	if values == nil {
		return []string{""}
	}
	return values
}

// SamePower reports whether MAAS would store two values of a power setting in the same way. MAAS trims text, stores a
// number as text, and stores a single flag as a list.
func SamePower(a, b any) bool {
	stored := func(value any) []string {
		values := formValues(value)
		for i := range values {
			values[i] = strings.TrimSpace(values[i])
		}
		slices.Sort(values)
		return slices.Compact(values)
	}
	return slices.Equal(stored(a), stored(b))
}

// MadeBMCUser reports whether a current or past commissioning of the machine created the named BMC account.
func (c *Client) MadeBMCUser(ctx context.Context, systemID, user string) (bool, error) {
	var sets []struct {
		Results []Script `json:"results"`
	}
	_, err := c.sendThrottled(ctx, request{path: nodePath(systemID) + "results/"}, &sets)
	for _, set := range sets {
		for _, script := range set.Results {
			ran := script.Status == scriptRunning || script.Status == scriptPassed
			if ran && script.Parameters["maas_auto_ipmi_user"].Value == user {
				return true, nil
			}
		}
	}
	return false, err
}
