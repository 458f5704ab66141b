// Command shardgate lets several versions of an unmodified Kubernetes operator share a cluster.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

func commands(a *app) []*cobra.Command {
	return []*cobra.Command{
		newInstallCommand(a),
		newControllerCommand(a),
		newStatusCommand(a),
		newUnitsCommand(a),
		newExplainCommand(a),
		newMoveCommand(a),
		newUnpinCommand(a),
		newPlanCommand(a),
		newPreviewCommand(a),
		newInjectCommand(a),
		newLearnCommand(a),
		newAdoptCommand(a),
		newUpgradeCommand(a),
		newRolloutCommand(a),
		newBreakerCommand(a),
		newRemoveCommand(a),
		newProxyCommand(a),
		newRedirectCommand(),
		newSandboxCommand(),
		newVerifyCommand(a),
		newDoctorCommand(a),
		newVersionCommand(a),
	}
}

const (
	exitFailure = 1
	exitUsage   = 2
)

// exitError ends the program with a code of its own. With no err, nothing is printed.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

func usageErrorf(format string, args ...any) error {
	return exitError{code: exitUsage, err: fmt.Errorf(format, args...)}
}

func main() {
	// Nothing reads the heap profile. Its samples would each walk a stack, and so keep pages of the binary's tables resident.
	runtime.MemProfileRate = 0
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // After the first signal, a second one kills the process.
	os.Exit(run(ctx, os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}

func run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	a := newApp(streams)
	root := newRootCommand(a, args[0])
	root.SetArgs(args[1:])

	// Cobra does not tell usage errors from others, so whatever fails before this hook has run counts as wrong usage.
	code := exitUsage
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return err
		}
		code = exitFailure
		a.startLogging()
		return nil
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		code = exit.code
	}
	if message := err.Error(); message != "" {
		_, _ = fmt.Fprintln(streams.ErrOut, "error:", message)
	}
	if code == exitUsage {
		_, _ = fmt.Fprintf(streams.ErrOut, "See '%s --help'.\n", cmd.CommandPath())
	}
	return code
}

func newRootCommand(a *app, executable string) *cobra.Command {
	root := &cobra.Command{
		Use:   "shardgate",
		Short: "Run several versions of an unmodified Kubernetes operator side by side",
		Long: `Shardgate lets several versions of an unmodified Kubernetes operator share a cluster.
Each version reaches the API through a proxy that serves only its shard's objects.`,
		Example: `  shardgate install --image "$IMAGE"
  shardgate adopt statefulset/elastic-operator -n elastic-system --preset eck
  shardgate upgrade begin eck
  shardgate status`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if strings.HasPrefix(filepath.Base(executable), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl shardgate"}
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	a.addFlags(root.PersistentFlags())
	root.AddCommand(commands(a)...)
	return root
}
