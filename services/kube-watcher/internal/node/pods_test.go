package node

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/muster-fleet/muster/services/kube-watcher/spec"
)

func parsePod(t *testing.T, text string) *corev1.Pod {
	var pod corev1.Pod
	require.NoError(t, yaml.Unmarshal([]byte("{"+text+"}"), &pod))
	return &pod
}

func TestWhichPodsNeedConsent(t *testing.T) {
	const (
		emptyDir    = "spec: {volumes: [{name: v, emptyDir: {}}]}"
		ofDaemonSet = "metadata: {ownerReferences: [{kind: DaemonSet, controller: true}]}"
	)
	for text, want := range map[string]struct {
		leaves bool
		lacks  []string
	}{
		emptyDir: {true, []string{needsDeleteEmptyDir, needsForce}},
		"metadata: {ownerReferences: [{kind: ConfigMap}]}":                       {true, []string{needsForce}},
		emptyDir + ", status: {phase: Succeeded}":                                {true, nil},
		emptyDir + `, metadata: {deletionTimestamp: "2030-01-01T00:00:00Z"}`:     {true, nil},
		emptyDir + ", metadata: {annotations: {kubernetes.io/config.mirror: x}}": {false, nil},
		emptyDir + ", " + ofDaemonSet:                                            {false, []string{needsIgnoreDaemonSets}},
		ofDaemonSet + ", status: {phase: Failed}":                                {true, nil},
	} {
		leaves, lacks := classify(parsePod(t, text), false, spec.DrainParams{})
		assert.Equal(t, want.leaves, leaves, text)
		assert.Equal(t, want.lacks, lacks, text)
	}
}

func TestWhichPodsTolerateACordon(t *testing.T) {
	for toleration, want := range map[string]bool{
		"{operator: Exists}": true,
		"{key: node.kubernetes.io/unschedulable, effect: NoSchedule}": true,
		"{operator: Exists, effect: NoExecute}":                       false,
		"{key: node.kubernetes.io/not-ready, operator: Exists}":       false,
	} {
		assert.Equal(t, want, toleratesCordon(parsePod(t, "spec: {tolerations: ["+toleration+"]}")), toleration)
	}
}
