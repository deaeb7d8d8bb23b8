// Package cpuset reads and writes sets of CPUs in libvirt's notation.
package cpuset

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	cpuRange  = regexp.MustCompile(`^(?:\^(\d{1,4})|(\d{1,4})(?:-(\d{1,4}))?)$`)
	errCPUSet = errors.New(`needs some of the hypervisor's CPUs, such as "1-4" or "0-7,^2,12"`)
)

// Parse returns, in order, the CPUs of a set in libvirt's notation. Empty text gives none.
func Parse(text string) ([]int, error) {
	if text == "" {
		return nil, nil
	}
	cpus := map[int]bool{}
	for part := range strings.SplitSeq(text, ",") {
		m := cpuRange.FindStringSubmatch(strings.TrimSpace(part))
		if m == nil {
			return nil, errCPUSet
		}
		if excluded, err := strconv.Atoi(m[1]); err == nil {
			delete(cpus, excluded)
			continue
		}
		first, _ := strconv.Atoi(m[2])
		last, err := strconv.Atoi(m[3])
		if err != nil {
			last = first
		}
		if last < first {
			return nil, errCPUSet
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus[cpu] = true
		}
	}
	if len(cpus) == 0 {
		return nil, errCPUSet
	}
	return slices.Sorted(maps.Keys(cpus)), nil
}

// Format writes CPUs, which must be in order, as libvirt does: 1-2,4.
func Format(cpus []int) string {
	var parts []string
	for len(cpus) > 0 {
		run := 1
		for run < len(cpus) && cpus[run] == cpus[0]+run {
			run++
		}
		part := strconv.Itoa(cpus[0])
		if run > 1 {
			part += "-" + strconv.Itoa(cpus[run-1])
		}
		parts, cpus = append(parts, part), cpus[run:]
	}
	return strings.Join(parts, ",")
}
