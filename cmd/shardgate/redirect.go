package main

import (
	"errors"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/internal/redirect"
)

// newRedirectCommand is hidden because only an init container should run it. Anywhere else it would change the machine's network.
func newRedirectCommand() *cobra.Command {
	var from, to uint16
	cmd := &cobra.Command{
		Use:     "redirect --from PORT --to PORT",
		Short:   "Redirect the webhook's port to the proxy, inside an operator's Pod",
		Example: "  shardgate redirect --from 9443 --to 19443",
		Hidden:  true,
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return redirect.Port(from, to) },
	}
	cmd.Flags().Uint16Var(&from, "from", 0, "`Port` that the webhook's Service targets")
	cmd.Flags().Uint16Var(&to, "to", 0, "`Port` of the proxy")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("from"), cmd.MarkFlagRequired("to")))
	return cmd
}
