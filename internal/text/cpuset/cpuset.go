// Package cpuset reads and writes sets of CPUs in libvirt's notation.
package cpuset

import (
	"cmp"
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

var (
	cpuRange  = regexp.MustCompile(`^(?:\^(\d{1,4})|(\d{1,4})(?:-(\d{1,4}))?)$`)
	errCPUSet = errors.New(`needs some of the hypervisor's CPUs, such as "1-4" or "0-7,^2,12"`)
)

// Parse returns the CPUs of a set such as "0-7,^2,12", in ascending order. Empty text gives no CPUs. The error is
// worded to follow the name of a parameter.
func Parse(text string) ([]int, error) {
	if text == "" {
		return nil, nil
	}
	var set big.Int // one bit for each CPU, because a short range can cover thousands of CPUs
	bit := func(cpu int) *big.Int { return new(big.Int).SetBit(new(big.Int), cpu, 1) }
	for part := range strings.SplitSeq(text, ",") {
		m := cpuRange.FindStringSubmatch(strings.TrimSpace(part))
		if m == nil {
			return nil, errCPUSet
		}
		if excluded, err := strconv.Atoi(m[1]); err == nil {
			set.SetBit(&set, excluded, 0)
			continue
		}
		first, _ := strconv.Atoi(m[2])
		last, _ := strconv.Atoi(cmp.Or(m[3], m[2]))
		if last < first {
			return nil, errCPUSet
		}
		set.Or(&set, new(big.Int).Sub(bit(last+1), bit(first)))
	}
	if set.BitLen() == 0 {
		return nil, errCPUSet
	}
	var cpus []int
	for cpu := range set.BitLen() {
		if set.Bit(cpu) == 1 {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// Format writes a list of CPUs as libvirt does: "1-2,4". The list must be in ascending order.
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
