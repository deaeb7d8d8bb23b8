// Package hostrange expands the ranges in host names, such as cmp[01:40], as Ansible's inventories do.
package hostrange

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxNames is the largest number of hosts that one name may expand to. It is also the limit for a plan or an inventory.
const MaxNames = 100_000

var hostRange = regexp.MustCompile(`\[(?:(\d{1,9}):(\d{1,9})|([a-z]):([a-z])|([A-Z]):([A-Z]))(?::(\d{1,9}))?]`)

// Expand returns every name that a name with ranges stands for. For example, cmp[01:03] gives cmp01, cmp02 and cmp03. A
// range may have a step, as in cmp[1:9:2], or use letters, as in rack-[a:c].
func Expand(name string) ([]string, error) {
	const maxBytes = 512
	if len(name) > maxBytes {
		return nil, fmt.Errorf("%.80s: the name is longer than %d bytes", name, maxBytes)
	}
	if !strings.ContainsAny(name, "[]") {
		return []string{name}, nil
	}
	if strings.ContainsAny(hostRange.ReplaceAllString(name, ""), "[]") {
		return nil, fmt.Errorf("%.80q has an invalid range; write it like cmp[01:40], cmp[1:9:2] or rack-[a:c]", name)
	}
	names := []string{""}
	for rest := name; ; {
		at := hostRange.FindStringSubmatchIndex(rest)
		if at == nil {
			for i := range names {
				names[i] += rest
			}
			return names, nil
		}
		values, err := rangeValues(hostRange.FindStringSubmatch(rest), MaxNames/len(names))
		if err != nil {
			return nil, fmt.Errorf("%.80s: %w", name, err)
		}
		longer := make([]string, 0, len(names)*len(values))
		for _, head := range names {
			for _, value := range values {
				longer = append(longer, head+rest[:at[0]]+value)
			}
		}
		names, rest = longer, rest[at[1]:]
	}
}

// rangeValues lists the values of one range, given the submatches of hostRange. More than limit values is an error.
func rangeValues(m []string, limit int) ([]string, error) {
	first, _ := strconv.Atoi(m[1])
	last, _ := strconv.Atoi(m[2])
	step, _ := strconv.Atoi(cmp.Or(m[7], "1"))
	format := "%d"
	switch {
	case m[1] == "":
		first, last, format = int((m[3] + m[5])[0]), int((m[4] + m[6])[0]), "%c"
	case len(m[1]) > 1 && m[1][0] == '0':
		if len(m[1]) != len(m[2]) {
			return nil, fmt.Errorf("both ends of the zero-padded range %s must have the same number of digits", m[0])
		}
		format = "%0" + strconv.Itoa(len(m[1])) + "d"
	}
	if last < first || step == 0 {
		return nil, fmt.Errorf("the range %s must count upwards", m[0])
	}
	if (last-first)/step >= limit {
		return nil, fmt.Errorf("a range may expand to at most %d targets", MaxNames)
	}
	var values []string
	for i := first; i <= last; i += step {
		values = append(values, fmt.Sprintf(format, i))
	}
	return values, nil
}
