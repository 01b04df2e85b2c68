package demo;

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Random;
import java.util.Scanner;

/** Runs transfers and reports on a fixed-size in-memory H2 database, until it is killed. */
public class Bank {
    static final int ACCOUNTS = 5000;
    static volatile long sink, iteration;

    static void transferAmount(Connection db, Random random) throws SQLException {
        try (PreparedStatement update =
                 db.prepareStatement("update account set balance = balance + ? where id = ?")) {
            int amount = random.nextInt(100);
            for (int sign = -1; sign <= 1; sign += 2) {
                update.setInt(1, sign * amount);
                update.setInt(2, 1 + random.nextInt(ACCOUNTS));
                update.executeUpdate();
            }
        }
        db.commit();
    }

    static void queryBalances(Connection db, Random random) throws SQLException {
        try (Statement query = db.createStatement(); ResultSet rows = query.executeQuery(
                 "select branch, sum(balance) from account where owner like '%"
                 + random.nextInt(100) + "%' group by branch order by 2")) {
            while (rows.next()) {
                sink += rows.getLong(2);
            }
        }
    }

    /** Prints the current iteration count for each line of input. */
    static void printIterationCounts() {
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); input.nextLine()) {
            System.out.println(iteration);
        }
    }

    public static void main(String[] args) throws SQLException {
        Connection db = DriverManager.getConnection("jdbc:h2:mem:bank");
        db.createStatement().execute(
            "create table account(id int primary key, branch int, owner varchar, balance bigint);"
            + "create index on account(balance);"
            + "insert into account select x, mod(x, 50), 'owner ' || x, 1000"
            + " from system_range(1, " + ACCOUNTS + ")");
        db.setAutoCommit(false);
        Random random = new Random(1);
        if (args.length > 0) {
            new Thread(Bank::printIterationCounts).start();
        }
        for (;; iteration++) {
            for (int i = 0; i < 20; i++) {
                transferAmount(db, random);
            }
            queryBalances(db, random);
            if (iteration == 50) {
                System.out.println("ready");
            }
        }
    }
}
