package redirect

import (
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Port sends the TCP connections that arrive for one port to another, over IPv4 and IPv6. Those that start inside
// the Pod are left alone, which is how the proxy still reaches the operator. It is safe to repeat.
func Port(from, to uint16) error {
	connection, err := nftables.New()
	if err != nil {
		return err
	}
	table := connection.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "shardgate"})
	chain := connection.AddChain(&nftables.Chain{
		Table: table, Name: "prerouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest,
	})
	connection.FlushChain(chain)
	// In the syntax of nft, this is: tcp dport FROM redirect to :TO
	const register, portOffset, portLength = 1, 2, 2
	connection.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: portLength, DestRegister: register},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: binaryutil.BigEndian.PutUint16(from)},
		&expr.Immediate{Register: register, Data: binaryutil.BigEndian.PutUint16(to)},
		&expr.Redir{RegisterProtoMin: register},
	}})
	if err := connection.Flush(); err != nil {
		return fmt.Errorf("redirecting port %d: %w. That needs NET_ADMIN, and Linux 5.2 or later with nft_redir", from, err)
	}
	return nil
}
