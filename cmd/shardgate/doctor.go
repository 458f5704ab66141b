package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/internal/cli/doctor"
)

func newDoctorCommand(a *app) *cobra.Command {
	var (
		systemNamespace string
		output          outputFormat
	)
	cmd := &cobra.Command{
		Use:   "doctor [NAME]",
		Short: "Check an installation, and say how to mend it",
		Long: `Check the CRDs, the controller, the Pod webhook, permissions, proxies, leader leases, rollouts, pins and breakers,
and what the description of the operator misses, for one ShardRules or for all.
It changes nothing, and exits with 1 if it finds a problem. Warnings do not count.`,
		Example: `  shardgate doctor
  shardgate doctor eck -o json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			report := doctor.NoCRDs()
			cluster, err := a.client(cmd.Context())
			if err == nil {
				report, err = doctor.Examine(cmd.Context(), cluster, systemNamespace, strings.Join(args, ""))
			}
			if err != nil && !errors.Is(err, errNoCRDs) {
				return err
			}
			if err := output.print(a.Out, report, func(out io.Writer) error { return printFindings(out, report.Findings) }); err != nil {
				return err
			}
			if !report.Healthy() {
				return exitError{code: exitFailure}
			}
			return nil
		},
	}
	addSystemNamespaceFlag(cmd, &systemNamespace)
	addOutputFlag(cmd, &output)
	return cmd
}

func printFindings(out io.Writer, findings []doctor.Finding) error {
	colours := map[doctor.Level]colour{doctor.OK: green, doctor.Warning: yellow, doctor.Problem: red}
	var text strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&text, "%s %-12s %s\n", colours[f.Level].paint(out, fmt.Sprintf("%-8s", f.Level)), f.Check, f.Message)
		if f.Remedy != "" {
			fmt.Fprintf(&text, "%21s To mend it, %s.\n", "", f.Remedy)
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
