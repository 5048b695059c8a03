package main

import (
	"context"
	"database/sql"

	"github.com/hapax-rpc/hapax/once/sqlstore"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// The books have a row for each deposit, whose payer is null, and for each transfer.
const (
	accounts = `CREATE TABLE IF NOT EXISTS accounts (name text PRIMARY KEY, balance bigint NOT NULL);`
	columns  = `payer text, payee text NOT NULL, amount bigint NOT NULL, memo text NOT NULL`

	sqliteSchema = accounts + `CREATE TABLE IF NOT EXISTS books (entry integer PRIMARY KEY, ` + columns + `)`

	// The lock lets several servers start at once.
	postgresSchema = `SELECT pg_advisory_xact_lock(0, 0);` +
		accounts + `CREATE TABLE IF NOT EXISTS books (entry bigserial PRIMARY KEY, ` + columns + `)`
)

// bank is written as if no call were ever repeated. All that it does for that is to take
// its transaction from [sqlstore.Tx].
type bank struct{ db *sql.DB }

// BankBalance is safe to repeat, so it is not guarded and reads the database itself.
func (b bank) BankBalance(ctx context.Context, _ *oncrpc.Call, name Account) (balance int64, err error) {
	err = b.db.QueryRowContext(ctx, `SELECT coalesce(max(balance), 0) FROM accounts WHERE name = $1`, name).Scan(&balance)
	return balance, err
}

func (bank) BankDeposit(ctx context.Context, _ *oncrpc.Call, arg DepositArgs) (Receipt, error) {
	if arg.Amount < 1 || arg.Amount > BANK_MAX_AMOUNT {
		return Receipt{Status: BANK_BAD_AMOUNT}, nil
	}
	if _, err := add(ctx, arg.To, arg.Amount); err != nil {
		return Receipt{}, err
	}
	return book(ctx, nil, arg.To, arg.Amount, "")
}

func (bank) BankTransfer(ctx context.Context, _ *oncrpc.Call, arg TransferArgs) (Receipt, error) {
	if arg.Amount < 1 || arg.Amount > BANK_MAX_AMOUNT {
		return Receipt{Status: BANK_BAD_AMOUNT}, nil
	}
	// Adding nothing locks an account. In the order of their names, no two transfers deadlock.
	if _, err := add(ctx, min(arg.From, arg.To), 0); err != nil {
		return Receipt{}, err
	}
	funds, err := add(ctx, arg.From, 0)
	if err != nil {
		return Receipt{}, err
	}
	if funds < arg.Amount {
		return Receipt{Status: BANK_NO_FUNDS}, nil
	}
	if _, err := add(ctx, arg.From, -arg.Amount); err != nil {
		return Receipt{}, err
	}
	if _, err := add(ctx, arg.To, arg.Amount); err != nil {
		return Receipt{}, err // which rolls the debit back
	}
	return book(ctx, &arg.From, arg.To, arg.Amount, arg.Memo)
}

// add changes the balance of an account, which it opens if need be, and returns the new one.
func add(ctx context.Context, name Account, amount int64) (balance int64, err error) {
	err = sqlstore.Tx(ctx).QueryRowContext(ctx, `INSERT INTO accounts VALUES ($1, $2)
		ON CONFLICT (name) DO UPDATE SET balance = accounts.balance + $2 RETURNING balance`,
		name, amount).Scan(&balance)
	return balance, err
}

func book(ctx context.Context, payer *Account, payee Account, amount int64, memo string) (Receipt, error) {
	receipt := Receipt{Status: BANK_OK}
	err := sqlstore.Tx(ctx).QueryRowContext(ctx, `INSERT INTO books (payer, payee, amount, memo)
		VALUES ($1, $2, $3, $4) RETURNING entry`, payer, payee, amount, memo).Scan(&receipt.Entry)
	return receipt, err
}
