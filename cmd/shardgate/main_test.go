package main

import (
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
)

func TestExitCodesAndOutput(t *testing.T) {
	t.Setenv("KUBECONFIG", t.TempDir()+"/absent")
	t.Setenv(validationModeVariable, "sometimes")
	for _, test := range []struct {
		line string
		code int
		want string
	}{
		{"shardgate version -o json", 0, `"version": "`},
		{"/bin/kubectl-shardgate status --help", 0, "kubectl shardgate status [NAME]"},
		{"shardgate completion zsh", 0, "#compdef shardgate"},
		{"shardgate __complete status -o y", 0, "yaml"},
		{"shardgate staus", 2, "status"},
		{"shardgate status --wach", 2, "See 'shardgate status --help'"},
		{"shardgate status -o wide", 2, "json or yaml"},
		{"shardgate plan", 2, `"filename" not set`},
		{"shardgate controller", 2, `"sometimes"`},
		{"shardgate adopt", 2, "name the operator's workload"},
		{"shardgate adopt elastic-operator", 2, "deployment/NAME"},
		{"shardgate adopt deploy/a --preset elastic", 2, "eck"},
		{"shardgate adopt deploy/a --preset eck --name ECK", 2, "--name"},
		{"shardgate upgrade eck", 2, "eck"},
		{"shardgate upgrade begin", 2, "name one ShardRules"},
		{"shardgate upgrade begin sts/elastic-operator", 2, "name one ShardRules"},
		{"shardgate upgrade begin eck --shard 3.5", 2, "--shard"},
		{"shardgate remove eck --print --dry-run", 2, "dry-run"},
		{"shardgate rollout start eck --steps 25,50,100", 2, "100%"},
		{"shardgate rollout start eck --last tier!=test", 2, "notin"},
		{"shardgate plan -f absent.yaml", 1, "absent.yaml"},
		{"shardgate status --context absent", 1, "--context"},
	} {
		streams, _, out, errOut := genericiooptions.NewTestIOStreams()
		code := run(t.Context(), strings.Fields(test.line), streams)
		if test.code != 0 {
			out = errOut
		}
		if code != test.code || !strings.Contains(out.String(), test.want) {
			t.Errorf("%s: exit code %d and %q, want %d and %q", test.line, code, out, test.code, test.want)
		}
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, cmd := range commands(newApp(genericiooptions.NewTestIOStreamsDiscard())) {
		if cmd.Example == "" {
			t.Errorf("%s has none", cmd.Name())
		}
	}
}
